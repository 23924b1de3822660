//! Generates the native protocol's types from `mq.proto`, with no need for `protoc`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=mq.proto");
    prost_build::Config::new()
        .bytes(["."])
        .boxed(".mq.v1.Message.properties")
        // The derived form would print the password.
        .skip_debug([".mq.v1.Login", ".mq.v1.UpdateSecret"])
        .compile_fds(protox::compile(["mq.proto"], ["."])?)?;
    Ok(())
}
