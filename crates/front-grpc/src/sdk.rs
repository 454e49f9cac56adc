//! Which SDK a client is, and what its version knows.

use ogive_model::message::MessageType;
use ogive_protocol::frame::Language;

/// The SDKs whose ways are known.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum SdkKind {
    Java,
    CSharp,
    Go,
    Cpp,
    Rust,
    Python,
    Node,
    Other,
}

/// An SDK, as its headers name it.
#[derive(Clone, Copy)]
pub(crate) struct Sdk {
    pub kind: SdkKind,
    /// Its language as lists of clients show it.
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
        let kind = match language {
            "JAVA" => SdkKind::Java,
            "DOTNET" => SdkKind::CSharp,
            "GO" => SdkKind::Go,
            "CPP" => SdkKind::Cpp,
            "RUST" => SdkKind::Rust,
            "PYTHON" => SdkKind::Python,
            "NODE_JS" => SdkKind::Node,
            _ => SdkKind::Other,
        };
        let mut parts = version.split(['.', '-', '+']).map(|part| part.parse().unwrap_or(0));
        Self { kind, language, version: std::array::from_fn(|_| parts.next().unwrap_or(0)) }
    }

    /// Whether it may be told of a message type. Java and C# throw on one that they do not know. The other SDKs pass
    /// over such a number, and their versions cannot be told apart: Go's 5.0.1 to 5.1.3 all say `5.0.1-rc1`.
    pub fn takes_type(self, message_type: MessageType) -> bool {
        match (self.kind, message_type) {
            (_, MessageType::Normal | MessageType::Fifo | MessageType::Delay | MessageType::Transaction) => true,
            (SdkKind::Java, MessageType::Lite) => self.version >= [5, 1, 0],
            (SdkKind::Java, MessageType::Priority) => self.version >= [5, 2, 0],
            (SdkKind::CSharp, _) => self.version >= [5, 2, 1],
            (SdkKind::Go | SdkKind::Cpp | SdkKind::Rust | SdkKind::Python | SdkKind::Node, _) => true,
            (SdkKind::Other, _) => false,
        }
    }
}
