//! The `nodesaga` binary, which leaves all its work to the library.

fn main() -> std::process::ExitCode {
    nodesaga::main()
}
