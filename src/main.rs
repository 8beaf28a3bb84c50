/// musl's own allocator doubles the cost of a page of output. This one needs as little memory, and changes no setting of
/// the process that commands would inherit.
#[cfg(target_env = "musl")]
#[global_allocator]
static ALLOCATOR: dlmalloc::GlobalDlmalloc = dlmalloc::GlobalDlmalloc;

fn main() -> std::process::ExitCode {
    backroom::main()
}
