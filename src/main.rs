fn main() -> std::process::ExitCode {
    nodesaga::main()
}
