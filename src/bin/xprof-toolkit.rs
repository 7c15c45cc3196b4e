//! The `xprof` program under the name of its wheel.

#[path = "xprof.rs"]
mod program;

fn main() -> std::process::ExitCode {
    program::main()
}
