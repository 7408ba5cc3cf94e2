fn main() -> std::process::ExitCode {
    storm_node::main()
}
