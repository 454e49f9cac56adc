//! What the gRPC SDKs of every version and language send, directly and through proxies.
