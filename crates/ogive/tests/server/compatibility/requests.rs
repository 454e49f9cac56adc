//! Requests of Apache's proxy, its tools and the programs around it.
