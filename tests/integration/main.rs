//! Tests of the real binary. Those in `syscalls` and `vm` need `tests/testbed/run SUITE`.

mod actions;
mod boot;
mod calls;
mod commands;
mod harness;
mod input;
mod interruptions;
mod journal_faults;
mod kills;
mod locks;
mod operators;
mod reset;
mod syscalls;
mod vm;
