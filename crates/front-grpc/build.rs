//! Generates the Rust types of the messages in `proto/`. The compiler is a Rust crate, so building needs no `protoc`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    let descriptors = protox::compile(["messaging.proto", "health.proto"], ["proto"])?;

    let mut config = prost_build::Config::new();
    // A body is then a slice of the request that brought it, and no copy.
    config.bytes(["."]);
    // A message's properties are then stored in the same order every time.
    config.btree_map(["."]);
    config.compile_fds(descriptors)?;
    Ok(())
}
