//! What a name server can be asked. It answers by itself, and only its access control goes by the table.

/// Anything that tells no more than where things are.
#[derive(Debug, Clone, Copy)]
pub struct ReadRoutes;

/// Takes a topic out of the routes.
#[derive(Debug, Clone, Copy)]
pub struct DeleteRoute<'a> {
    /// The topic.
    pub topic: &'a str,
}

/// Reads the name server's configuration.
#[derive(Debug, Clone, Copy)]
pub struct InspectNameServer;

/// Changes its configuration, its values, or whether a shard may be written.
#[derive(Debug, Clone, Copy)]
pub struct ChangeNameServer;

/// What only the cluster's own nodes ask, such as a registration.
#[derive(Debug, Clone, Copy)]
pub struct SpeakAsNode;
