//! Each parser, fed with broken input. As a test it takes seeded mutations of sound samples, and `run` builds
//! the same targets into a libFuzzer program.
//!
//! A target has two functions. One gives sound inputs. The other takes any input, returns whether it was accepted, and
//! panics if anything is wrong with what became of it.

#![cfg_attr(feature = "libfuzzer", no_main)]
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::indexing_slicing)]

mod files;
mod filters;
mod folder;
mod grpc;
#[cfg(feature = "libfuzzer")]
mod guided;
mod http;
mod import;
#[cfg(not(feature = "libfuzzer"))]
mod limits;
mod machine;
mod node;
mod panics;
mod peers;
mod requests;
#[cfg(not(feature = "libfuzzer"))]
mod seeded;
mod wire;

/// After each name stands the number of mutations that its test makes.
macro_rules! targets {
    ($($module:ident::$name:ident $samples:ident $rounds:literal,)*) => {
        #[cfg(feature = "libfuzzer")]
        const TARGETS: &[guided::Target] =
            &[$(guided::Target { name: stringify!($name), samples: $module::$samples, feed: $module::$name }),*];
        $(
            #[cfg(not(feature = "libfuzzer"))]
            #[test]
            fn $name() {
                seeded::run($module::$samples, $module::$name, $rounds);
            }
        )*
    };
}

targets! {
    wire::frame frames 2000,
    wire::json_header json_headers 2000,
    wire::binary_header binary_headers 2000,
    wire::batch batches 2000,
    wire::properties property_lists 2000,
    wire::message messages 2000,
    wire::compression packed_bodies 300,
    wire::json bodies 1000,
    filters::sql conditions 2000,
    filters::tags tag_lists 2000,
    requests::requests conversations 60,
    grpc::grpc_calls conversations 60,
    grpc::grpc_connection connections 40,
    http::api_requests api_conversations 45,
    http::http_stream http_streams 60,
    peers::master slave_requests 40,
    peers::slave master_answers 40,
    peers::follower leader_requests 90,
    files::configuration configurations 60,
    files::accounts account_files 200,
    files::proxy_file proxy_files 200,
    folder::log segments 40,
    folder::index indexes 40,
    folder::thinned thinned_segments 40,
    folder::checkpoint checkpoints 40,
    import::import stores 20,
}

fn texts(texts: &[&str]) -> Vec<Vec<u8>> {
    texts.iter().map(|text| text.as_bytes().into()).collect()
}
