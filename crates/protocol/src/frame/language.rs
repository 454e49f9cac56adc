//! The programming language that each header names.

use crate::json;

/// The languages' names, in the order of their codes.
const NAMES: [&str; 14] = [
    "JAVA", "CPP", "DOTNET", "PYTHON", "DELPHI", "ERLANG", "RUBY", "OTHER", "HTTP", "GO", "PHP", "OMS", "RUST",
    "NODE_JS",
];

/// The sender's programming language.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Language(pub(super) u8);

impl Language {
    /// Apache's own client, and its tools.
    pub const JAVA: Self = Self(0);
    /// The C++ client, and those for Python and Node that wrap it.
    pub const CPP: Self = Self(1);
    /// What a server says of itself to clients. It is Apache's word, since old clients fail on one that they lack.
    pub const SERVER: Self = Self::JAVA;
    pub(super) const OTHER: Self = Self(7);
    const RUST: Self = Self(12);

    /// The language of this name or code on the wire, or else `OTHER`.
    pub fn named(name: &str) -> Self {
        if let Some(language) = Self::named_exactly(name) {
            return language;
        }
        json::constant(&NAMES, name).and_then(Self::named_exactly).unwrap_or(Self::OTHER)
    }

    fn named_exactly(name: &str) -> Option<Self> {
        let code = NAMES.iter().position(|known| *known == name)?;
        Some(Self(code as u8))
    }

    /// Its name on the wire, such as `JAVA`.
    pub fn name(self) -> &'static str {
        // A binary header may hold any code.
        NAMES.get(usize::from(self.0)).unwrap_or(&"OTHER")
    }

    /// Itself if the Java client of this release has a name for it, or else `OTHER`.
    #[must_use]
    pub fn known_to_java(self, version: i32) -> Self {
        let since = match self.name() {
            "HTTP" => 212,       // 4.0.0
            "GO" | "PHP" => 232, // 4.1.0
            "OMS" => 273,        // 4.3.0
            "RUST" => 401,       // 4.9.4
            "NODE_JS" => 477,    // 5.3.2
            _ => return self,
        };
        if version >= since { self } else { Self::OTHER }
    }
}

/// That of Ogive's own client, and of one node's requests to another.
impl Default for Language {
    fn default() -> Self {
        Self::RUST
    }
}
