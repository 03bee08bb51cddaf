fn main() -> std::process::ExitCode {
    lacuna::main()
}
