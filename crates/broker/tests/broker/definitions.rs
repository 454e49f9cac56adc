//! Editing and deleting topics, groups and users.

use std::collections::BTreeMap;

use futures_util::future::join_all;
use ogive_broker::{GroupDeletion, UserUpdate};
use ogive_model::access::{Password, User};
use ogive_model::{ErrorKind, GroupSettings, Result, StaticQueues, TopicSettings, name};

use crate::rig::{GROUP, Rig, TOPIC, kind};

fn attributes(pairs: &[(&str, &str)]) -> BTreeMap<String, String> {
    pairs.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect()
}

#[tokio::test]
async fn edits_of_a_topic_that_are_asked_for_at_once_each_see_the_one_before() {
    let rig = Rig::new().await;
    let add_queue = |old: Option<&TopicSettings>| {
        let old = old.unwrap();
        Ok(TopicSettings { read_queues: old.read_queues + 1, ..old.clone() })
    };
    let edited = join_all((0..3).map(|_| rig.topics().edit(TOPIC.into(), add_queue))).await;
    assert_eq!(Vec::from_iter(edited.into_iter().map(|topic| topic.unwrap().read_queues)), [5, 6, 7]);

    let only_if_new = |old: Option<&TopicSettings>| match old {
        Some(_) => Err(ErrorKind::TooLate.because("it exists")),
        None => Ok(TopicSettings::new("another name", 2)),
    };
    let (first, second) =
        tokio::join!(rig.topics().edit("new".into(), only_if_new), rig.topics().edit("new".into(), only_if_new));
    assert_eq!((first, kind(second)), (Ok(TopicSettings::new("new", 2)), ErrorKind::TooLate));
}

#[tokio::test]
async fn an_edit_gives_all_attributes_and_is_checked_like_any_update() {
    let rig = Rig::new().await;
    rig.set_topic(TOPIC, &[("+dedup.window", "1m"), ("+rate.send", "5")]).await.unwrap();
    let with = |pairs| {
        let attributes = attributes(pairs);
        rig.topics().edit(TOPIC.into(), |old| Ok(TopicSettings { attributes, ..old.unwrap().clone() }))
    };
    assert_eq!(kind(with(&[("rate.send", "fast")]).await), ErrorKind::Invalid);
    assert_eq!(kind(with(&[("dedup.key", "order")]).await), ErrorKind::Invalid);
    let kept = [("rate.send", "5"), ("message.type", "FIFO")];
    assert_eq!(with(&kept).await.unwrap().attributes, attributes(&kept));
    let internal = rig.topics().edit(name::UNDECIDED_TOPIC.into(), |_| Ok(TopicSettings::new("", 1)));
    assert_eq!(kind(internal.await), ErrorKind::Invalid);
}

#[tokio::test]
async fn a_static_topic_keeps_its_queues_through_an_edit_and_none_of_them_moves() {
    let rig = Rig::new().await;
    let queues = |pairs: &[(u32, u32)]| StaticQueues {
        topic: "static".into(),
        scope: "all".into(),
        total: 8,
        shard: rig.name().into(),
        epoch: 1,
        queues: pairs.iter().copied().collect(),
    };
    let put = |pairs| rig.topics().put_static(TopicSettings::new("static", 1), queues(pairs));
    put(&[(1, 1), (5, 5)]).await.unwrap();
    assert_eq!([kind(put(&[(1, 1)]).await), kind(put(&[(1, 1), (5, 2)]).await)], [ErrorKind::Disabled; 2]);
    let edited = rig.topics().edit("static".into(), |_| Ok(TopicSettings::new("static", 1))).await.unwrap();
    assert_eq!((edited.read_queues, edited.static_queues), (6, Some(Box::new(queues(&[(1, 1), (5, 5)])))));
}

#[tokio::test]
async fn a_group_is_edited_in_one_step_and_a_pause_undoes_no_edit_before_it() {
    let rig = Rig::new().await;
    let one_more_retry = |old: Option<&GroupSettings>| {
        let old = old.cloned().unwrap_or_else(|| GroupSettings::new(GROUP));
        Ok(GroupSettings { max_retries: old.max_retries + 1, ..old })
    };
    rig.groups().edit(GROUP.into(), one_more_retry).await.unwrap();
    drop(rig.groups().edit(GROUP.into(), one_more_retry));
    rig.groups().set_paused(GROUP, true).await.unwrap();
    assert_eq!((rig.groups().get(GROUP).unwrap().max_retries, rig.groups().is_paused(GROUP)), (18, true));

    let unknown = |_: Option<&GroupSettings>| {
        Ok(GroupSettings { attributes: attributes(&[("colour", "red")]), ..GroupSettings::new(GROUP) })
    };
    assert_eq!(kind(rig.groups().edit(GROUP.into(), unknown).await), ErrorKind::Invalid);
}

#[tokio::test]
async fn a_deleted_group_leaves_its_retries_and_dead_letters_to_the_next_only_if_asked() {
    for (with_topics, left) in [(false, 1), (true, 0)] {
        let mut rig = Rig::new().await;
        let position = rig.send("fails", &[]).await.position;
        for level in [1, -1] {
            rig.retries().retry(&rig.client, GROUP, position, level, None).await.unwrap();
        }
        let frames = rig.store().tip().frames;
        rig.groups().delete(GROUP.into(), GroupDeletion { with_offsets: true, with_topics }).await.unwrap();
        assert_eq!(rig.store().tip().frames, frames + 1);

        rig.kill_and_restart();
        rig.join("next", Some(rig.consumer("*"))).await;
        rig.pass(1000).await;
        for topic in [name::retry_topic(GROUP), name::dead_letter_topic(GROUP)] {
            assert_eq!(rig.bounds(&topic, 0), 0..left, "{topic}");
        }
    }
}

#[tokio::test]
async fn a_users_record_is_updated_in_one_step_and_within_the_limits() {
    let mut rig = Rig::new().await;
    let put = |password: &str| {
        let user = User { password: Password(password.into()), ..User::default() };
        move |old: Option<&User>| -> Result<_> {
            Ok(if old.is_some() { UserUpdate::Keep } else { UserUpdate::Put(user) })
        }
    };
    drop(rig.users().update("ann", put("first")));
    rig.users().update("ann", put("second")).await.unwrap();
    assert_eq!(kind(rig.users().update("bob", put("")).await), ErrorKind::Invalid);
    assert_eq!(kind(rig.users().update("a:b", put("secret")).await), ErrorKind::Invalid);
    rig.kill_and_restart();
    assert!(rig.users().list().len() == 1 && rig.users().get("ann").unwrap().password.is("first"));

    for _ in 0..2 {
        rig.users().update("ann", |_| Ok(UserUpdate::Delete)).await.unwrap();
    }
    assert_eq!(rig.users().get("ann"), None);
}
