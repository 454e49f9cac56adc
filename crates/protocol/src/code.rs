//! The numbers in a header's `code`.

/// What a request asks for.
#[expect(missing_docs, reason = "the names say it")]
pub mod request {
    // Sending.
    pub const SEND: i32 = 10;
    pub const SEND_V2: i32 = 310;
    pub const SEND_BATCH: i32 = 320;
    pub const SEND_REPLY: i32 = 324;
    pub const SEND_REPLY_V2: i32 = 325;
    pub const SEND_BACK: i32 = 36;
    pub const END_TRANSACTION: i32 = 37;
    pub const RECALL: i32 = 370;

    // Consuming.
    pub const PULL: i32 = 11;
    pub const LITE_PULL: i32 = 361;
    pub const HEARTBEAT: i32 = 34;
    pub const LEAVE: i32 = 35;
    pub const MEMBERS: i32 = 38;
    pub const LOCK: i32 = 41;
    pub const UNLOCK: i32 = 42;
    pub const CHECK_FILTER: i32 = 46;

    // POP.
    pub const ASSIGNMENT: i32 = 400;
    pub const SET_MODE: i32 = 401;
    pub const POP: i32 = 200_050;
    pub const ACKNOWLEDGE: i32 = 200_051;
    pub const CHANGE_INVISIBLE_TIME: i32 = 200_053;
    pub const ACKNOWLEDGE_MANY: i32 = 200_151;

    // Offsets and look-ups.
    pub const FIND_BY_KEY: i32 = 12;
    pub const GROUP_OFFSET: i32 = 14;
    pub const COMMIT_OFFSET: i32 = 15;
    pub const OFFSET_BY_TIME: i32 = 29;
    pub const MAX_OFFSET: i32 = 30;
    pub const MIN_OFFSET: i32 = 31;
    pub const EARLIEST_TIME: i32 = 32;
    pub const FIND_BY_POSITION: i32 = 33;
    pub const RESET_OFFSETS: i32 = 222;

    // Administration of a broker.
    pub const PUT_TOPIC: i32 = 17;
    pub const PUT_TOPICS: i32 = 18;
    pub const ALL_TOPICS: i32 = 21;
    pub const CHANGE_BROKER_CONFIG: i32 = 25;
    pub const BROKER_CONFIG: i32 = 26;
    pub const BROKER_STATUS: i32 = 28;
    pub const PUT_GROUP: i32 = 200;
    pub const ALL_GROUPS: i32 = 201;
    pub const TOPIC_STATUS: i32 = 202;
    pub const CONSUMER_CONNECTIONS: i32 = 203;
    pub const PRODUCER_CONNECTIONS: i32 = 204;
    pub const DELETE_GROUP: i32 = 207;
    pub const GROUP_PROGRESS: i32 = 208;
    pub const DELETE_TOPIC: i32 = 215;
    pub const MEMBER_OFFSETS: i32 = 223;
    pub const PUT_GROUPS: i32 = 225;
    pub const TOPIC_GROUPS: i32 = 300;
    pub const TIME_SPANS: i32 = 303;
    pub const BROKER_SYSTEM_TOPICS: i32 = 305;
    pub const CLEAN_EXPIRED_QUEUES: i32 = 306;
    pub const FIGURE: i32 = 315;
    pub const CLEAN_UNUSED_TOPICS: i32 = 316;
    pub const ALL_PROGRESS: i32 = 317;
    pub const RESUME_CHECKS: i32 = 323;
    pub const ALL_PRODUCERS: i32 = 328;
    pub const DELETE_EXPIRED: i32 = 329;
    pub const TOPIC_CONFIG: i32 = 351;
    pub const GROUP_CONFIG: i32 = 352;
    pub const PUT_STATIC_TOPIC: i32 = 513;
    pub const REPLICATION_STATUS: i32 = 907;

    // Users and their grants.
    pub const CREATE_USER: i32 = 3001;
    pub const CHANGE_USER: i32 = 3002;
    pub const DELETE_USER: i32 = 3003;
    pub const USER: i32 = 3004;
    pub const ALL_USERS: i32 = 3005;
    pub const CREATE_ACL: i32 = 3006;
    pub const CHANGE_ACL: i32 = 3007;
    pub const DELETE_ACL: i32 = 3008;
    pub const ACL: i32 = 3009;
    pub const ALL_ACLS: i32 = 3010;

    // Ogive's own.
    pub const LIST_TIMERS: i32 = 9001;
    pub const CANCEL_TIMER: i32 = 9002;
    pub const LIST_TRANSACTIONS: i32 = 9003;
    pub const LIST_NODES: i32 = 9010;
    pub const ADD_NODE: i32 = 9011;
    pub const REMOVE_NODE: i32 = 9012;
    pub const PURGE_TOPIC: i32 = 9050;
    pub const DEAD_LETTER_QUEUES: i32 = 9051;
    pub const LIST_DEAD_LETTERS: i32 = 9052;
    pub const REDRIVE: i32 = 9053;
    pub const STOP_REDRIVE: i32 = 9054;
    pub const PURGE_DEAD_LETTERS: i32 = 9055;
    pub const BURY: i32 = 9020;
    pub const CLAIM_LITE_TOPICS: i32 = 9021;
    pub const RELAY_HTTP: i32 = 9030;
    pub const DIAGNOSE: i32 = 9031;
    pub const SET_DRAINED: i32 = 9040;
    pub const HOLDINGS: i32 = 9041;
    pub const PASSWORD_DIGESTS: i32 = 9042;
    pub const READ_BACKUP: i32 = 9063;
    pub const CLIENT_LEFT: i32 = 9064;

    // To a name server.
    pub const PUT_KV: i32 = 100;
    pub const GET_KV: i32 = 101;
    pub const DELETE_KV: i32 = 102;
    pub const REGISTER_BROKER: i32 = 103;
    pub const UNREGISTER_BROKER: i32 = 104;
    pub const ROUTE: i32 = 105;
    pub const CLUSTER_INFO: i32 = 106;
    pub const WIPE_WRITE_PERM: i32 = 205;
    pub const TOPIC_NAMES: i32 = 206;
    pub const DELETE_ROUTE: i32 = 216;
    pub const LIST_KV: i32 = 219;
    pub const CLUSTER_TOPIC_NAMES: i32 = 224;
    pub const SYSTEM_TOPICS: i32 = 304;
    pub const CHANGE_NAME_SERVER_CONFIG: i32 = 318;
    pub const NAME_SERVER_CONFIG: i32 = 319;
    pub const DATA_VERSION: i32 = 322;
    pub const ADD_WRITE_PERM: i32 = 327;
    pub const BROKER_MEMBERS: i32 = 901;
    pub const BROKER_HEARTBEAT: i32 = 904;
    /// Ogive's own.
    pub const UNHANDLED_REQUESTS: i32 = 9032;
    pub const CLUSTER_STATUS: i32 = 9060;
    pub const DRAIN_CLUSTER_NODE: i32 = 9061;
    pub const REMOVE_CLUSTER_NODE: i32 = 9062;

    // To a client. The last two also go to a broker, which passes them on.
    pub const CHECK_TRANSACTION: i32 = 39;
    pub const MEMBERS_CHANGED: i32 = 40;
    pub const PUSH_OFFSETS: i32 = 220;
    pub const OWN_OFFSETS: i32 = 221;
    pub const PUSH_REPLY: i32 = 326;
    pub const CONSUMER_STATUS: i32 = 307;
    pub const CONSUME_NOW: i32 = 309;
}

/// How a request ended.
#[expect(missing_docs, reason = "the names say it")]
pub mod reply {
    pub const SUCCESS: i32 = 0;
    pub const ERROR: i32 = 1;
    pub const BUSY: i32 = 2;
    pub const NOT_SUPPORTED: i32 = 3;
    pub const FLUSH_DISK_TIMEOUT: i32 = 10;
    pub const SLAVE_NOT_AVAILABLE: i32 = 11;
    pub const FLUSH_SLAVE_TIMEOUT: i32 = 12;
    pub const MESSAGE_ILLEGAL: i32 = 13;
    pub const UNAVAILABLE: i32 = 14;
    pub const NO_PERMISSION: i32 = 16;
    pub const NO_TOPIC: i32 = 17;
    pub const PULL_NOT_FOUND: i32 = 19;
    pub const PULL_AGAIN: i32 = 20;
    pub const PULL_OFFSET_MOVED: i32 = 21;
    pub const NOT_FOUND: i32 = 22;
    pub const BAD_FILTER: i32 = 23;
    pub const NO_SUBSCRIPTION: i32 = 24;
    pub const STALE_SUBSCRIPTION: i32 = 25;
    pub const NO_GROUP: i32 = 26;
    pub const INVALID_PARAMETER: i32 = 29;
    pub const CONSUMER_OFFLINE: i32 = 206;
    pub const NO_MESSAGE: i32 = 208;
    pub const POP_TIMEOUT: i32 = 210;
    pub const ILLEGAL_OPERATION: i32 = 604;
    pub const GO_AWAY: i32 = 1500;
}

/// The bits of a pull's `sysFlag`.
pub mod pull_flag {
    /// Store `commitOffset`.
    pub const COMMIT: i32 = 1;
    /// The pull may be held until a message comes.
    pub const HOLD: i32 = 2;
    /// The filter is in the request, not in the heartbeat.
    pub const SUBSCRIPTION: i32 = 4;
}
