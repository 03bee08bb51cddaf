lacuna_erase::install_private_heap!();

fn main() -> std::process::ExitCode {
    lacuna_desktop::main()
}
