//! The `xprof` program.

fn main() -> std::process::ExitCode {
    xprof::cmd::main()
}
