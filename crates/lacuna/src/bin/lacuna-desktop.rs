lacuna_erase::install_private_heap!();
lacuna_sandbox::install_connect_hook!();

fn main() -> std::process::ExitCode {
    lacuna_desktop::main()
}
