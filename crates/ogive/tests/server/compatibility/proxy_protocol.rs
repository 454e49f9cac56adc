//! Load balancers that name their clients with the PROXY protocol.
