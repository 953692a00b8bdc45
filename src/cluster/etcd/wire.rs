//! The few messages of etcd's gRPC API that are used, with only the fields that are read.

use prost::Message;

pub const RANGE: &str = "/etcdserverpb.KV/Range";
pub const STATUS: &str = "/etcdserverpb.Maintenance/Status";
pub const SNAPSHOT: &str = "/etcdserverpb.Maintenance/Snapshot";
pub const MOVE_LEADER: &str = "/etcdserverpb.Maintenance/MoveLeader";
pub const MEMBER_LIST: &str = "/etcdserverpb.Cluster/MemberList";
pub const MEMBER_ADD: &str = "/etcdserverpb.Cluster/MemberAdd";
pub const MEMBER_REMOVE: &str = "/etcdserverpb.Cluster/MemberRemove";
pub const MEMBER_PROMOTE: &str = "/etcdserverpb.Cluster/MemberPromote";

/// A request without fields, or an answer whose fields do not matter.
#[derive(Clone, Message)]
pub struct Nothing {}

/// The request to remove or promote a member, or to make it the leader.
#[derive(Clone, Message)]
pub struct Target {
    #[prost(uint64, tag = "1")]
    pub id: u64,
}

/// A linearizable read of one key.
#[derive(Clone, Message)]
pub struct Range {
    #[prost(bytes = "vec", tag = "1")]
    pub key: Vec<u8>,
}

/// etcd says in this part of an answer which cluster and which member gave it.
#[derive(Clone, Message)]
pub struct Header {
    #[prost(uint64, tag = "1")]
    pub cluster_id: u64,
    #[prost(uint64, tag = "2")]
    pub member_id: u64,
}

/// A member reports its version, its leader and its alarms in this answer.
#[derive(Clone, Message)]
pub struct Status {
    #[prost(message, required, tag = "1")]
    pub header: Header,
    #[prost(string, tag = "2")]
    pub version: String,
    #[prost(uint64, tag = "4")]
    pub leader: u64,
    /// Alarms, and the lack of a leader.
    #[prost(string, repeated, tag = "8")]
    pub errors: Vec<String>,
    #[prost(bool, tag = "10")]
    pub is_learner: bool,
}

/// etcd's list of members has one of these for each, with its addresses but not its health.
#[derive(Clone, Message)]
pub struct Member {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(string, repeated, tag = "3")]
    pub peer_urls: Vec<String>,
    #[prost(string, repeated, tag = "4")]
    pub client_urls: Vec<String>,
    #[prost(bool, tag = "5")]
    pub is_learner: bool,
}

/// etcd gives this answer when it is asked who belongs to the cluster, learners included.
#[derive(Clone, Message)]
pub struct MemberList {
    #[prost(message, repeated, tag = "2")]
    pub members: Vec<Member>,
}

/// This request asks etcd to admit a member at the given peer URLs.
#[derive(Clone, Message)]
pub struct MemberAdd {
    #[prost(string, repeated, tag = "1")]
    pub peer_urls: Vec<String>,
    #[prost(bool, tag = "2")]
    pub is_learner: bool,
}

/// etcd streams its database as a series of these, whose bytes make up the snapshot's file.
#[derive(Clone, Message)]
pub struct SnapshotPiece {
    #[prost(bytes = "vec", tag = "3")]
    pub blob: Vec<u8>,
}

/// etcd answers a [`Range`] with this, which is empty if the key does not exist.
#[derive(Clone, Message)]
pub struct Values {
    #[prost(message, repeated, tag = "2")]
    pub found: Vec<Value>,
}

/// Holds the bytes that etcd has stored under one key.
#[derive(Clone, Message)]
pub struct Value {
    #[prost(bytes = "vec", tag = "5")]
    pub bytes: Vec<u8>,
}
