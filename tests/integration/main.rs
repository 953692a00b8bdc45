//! Tests of the real binary. Those in `syscalls` and `vm` need `tests/testbed/run SUITE`.

mod harness;
mod vm;
