use tonic_build::manual::{Builder, Method, Service};

fn main() {
    let echo =
        Method::builder().name("echo").route_name("Echo").codec_path("tonic_prost::ProstCodec");
    let echo = echo.input_type("crate::Text").output_type("crate::Text").build();
    Builder::new().compile(&[Service::builder().name("Echo").package("rpc").method(echo).build()]);
}
