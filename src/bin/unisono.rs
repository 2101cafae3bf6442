//! The `unisono` command.

fn main() -> std::process::ExitCode {
    unisono::command_line()
}
