//! Refuses a target that the library cannot run on, and picks the back end of `sys`.

fn main() {
    let target = |key| std::env::var(format!("CARGO_CFG_TARGET_{key}")).unwrap_or_default();
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(unisono_portable)");
    match (&*target("OS"), &*target("POINTER_WIDTH"), &*target("ENDIAN")) {
        ("linux", "64", "little") => {}
        ("macos", "64", "little") => println!("cargo::rustc-cfg=unisono_portable"),
        _ => println!(
            "cargo::error=unisono runs on Linux and macOS, on 64-bit little-endian CPUs, and not on {}",
            std::env::var("TARGET").unwrap_or_default()
        ),
    }
}
