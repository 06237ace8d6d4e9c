//! Internal: stands in for `protobuf-build` in the build script of `raft-proto`.
//!
//! The real crate runs `protoc` 3, or a bundled copy where it has one. It has none for Apple Silicon, and
//! rejects today's `protoc`. This one offers the five calls that `raft-proto` makes and parses in Rust.

use std::path::PathBuf;
use std::{env, fs};

#[derive(Default)]
pub struct Builder {
    proto_dir: PathBuf,
}

impl Builder {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn search_dir_for_protos(&mut self, dir: &str) -> &mut Self {
        self.proto_dir = dir.into();
        self
    }

    /// The parser has the only import, `rustproto.proto`, built in.
    pub fn includes<T: ToString>(&mut self, _dirs: &[T]) -> &mut Self {
        self
    }

    pub fn include_google_protos(&mut self) -> &mut Self {
        self
    }

    pub fn generate(&self) {
        let out_dir = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR")).join("protos");
        fs::create_dir_all(&out_dir).expect("the build folder is writable");
        protobuf_codegen_pure::Codegen::new()
            .out_dir(&out_dir)
            .include(&self.proto_dir)
            .input(self.proto_dir.join("eraftpb.proto"))
            .customize(protobuf_codegen_pure::Customize {
                carllerche_bytes_for_bytes: Some(true),
                ..Default::default()
            })
            .run()
            .expect("raft's schema parses");
        fs::write(out_dir.join("mod.rs"), "pub mod eraftpb;\n").expect("the build folder is writable");
    }
}
