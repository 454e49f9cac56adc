//! Creating, changing, showing and deleting consumer groups.

use ogive_model::Result;
use ogive_protocol::body::{GroupConfig, GroupConfigs};
use ogive_protocol::frame::Command;
use ogive_service::operations::{DeleteGroupSettings, PutGroups, UseGroup};

use crate::request::Request;

pub(super) fn get(request: &mut Request<'_>) -> Result<()> {
    request.call(UseGroup { group: request.text("group")? }, |settings| {
        Command::success().json(&GroupConfig::from(settings))
    })
}

pub(super) fn put(request: &mut Request<'_>) -> Result<()> {
    request.command(PutGroups(vec![request.json::<GroupConfig>()?.into()]))
}

pub(super) fn put_many(request: &mut Request<'_>) -> Result<()> {
    let configs = request.json::<GroupConfigs>()?.group_config_list;
    request.command(PutGroups(configs.into_iter().map(Into::into).collect()))
}

pub(super) fn delete(request: &mut Request<'_>) -> Result<()> {
    request
        .command(DeleteGroupSettings { group: request.text("groupName")?, with_offsets: request.flag("cleanOffset")? })
}
