//! Which SDK a client is, and what its version knows.

use ogive_protocol::frame::Language;

use super::wire;

/// As its headers name it.
#[derive(Clone, Copy)]
pub(super) struct Sdk {
    /// In Remoting's words.
    pub language: &'static str,
    /// Major, minor and patch. A part that cannot be read is 0, so an SDK in doubt counts as an old one.
    version: [u32; 3],
}

impl Sdk {
    pub fn new(language: &str, version: &str) -> Self {
        let language = match language {
            "GOLANG" => "GO",
            "DOT_NET" => "DOTNET",
            // Node says HTTP.
            "HTTP" => "NODE_JS",
            other => Language::named(other).name(),
        };
        let mut parts = version.split(['.', '-', '+']).map(|part| part.parse().unwrap_or(0));
        Self { language, version: std::array::from_fn(|_| parts.next().unwrap_or(0)) }
    }

    /// Whether it may be told of a message type. Java and C# throw on one that they do not know. The other SDKs pass
    /// over such a number, and their versions cannot be told apart: Go's 5.0.1 to 5.1.3 all say `5.0.1-rc1`.
    pub fn takes_type(self, message_type: i32) -> bool {
        match (self.language, message_type) {
            (_, ..=wire::TRANSACTION) => true,
            ("JAVA", wire::LITE) => self.version >= [5, 1, 0],
            ("JAVA", _) => self.version >= [5, 2, 0],
            ("DOTNET", _) => self.version >= [5, 2, 1],
            ("GO" | "CPP" | "RUST" | "PYTHON" | "NODE_JS", _) => true,
            _ => false,
        }
    }
}
