//! A joined cluster as a whole.

use ogive_model::Result;
use ogive_protocol::frame::Command;
use ogive_service::operations::{BackupPiece, DrainNode, GetClusterStatus, ReadBackup, RemoveNode};

use crate::request::Request;

pub(super) fn status(request: &mut Request<'_>) -> Result<()> {
    request.call(GetClusterStatus, |status| Command::success().json(&status))
}

pub(super) fn drain(request: &mut Request<'_>) -> Result<()> {
    request.command(DrainNode { node: request.text("node")?, is_draining: request.required("drained")? })
}

pub(super) fn remove(request: &mut Request<'_>) -> Result<()> {
    request.command(RemoveNode { node: request.text("node")? })
}

pub(super) fn read_backup(request: &mut Request<'_>) -> Result<()> {
    let read = ReadBackup { backup: request.optional("backup")?, of_catalog: request.flag("catalog")? };
    request.call(read, |BackupPiece { backup, bytes, end }| {
        let reply = Command::success().field("backup", backup).field("isLast", end.is_some()).body(bytes);
        match end.as_deref() {
            Some([first, ..]) => reply.field("damage", first),
            _ => reply,
        }
    })
}
