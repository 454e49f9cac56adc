//! Damage that no reader has met.

use std::fs;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use ogive_model::message::property;

use crate::harness::{Group, Home, Server, assert_contains, eventually, send};

const BODY: &[u8] = b"a body that is easy to find";

/// The segment that holds [`BODY`], and its place there.
fn find(folder: &Path) -> Option<(PathBuf, u64)> {
    fs::read_dir(folder.join("commitlog")).unwrap().find_map(|file| {
        let path = file.unwrap().path();
        let at = fs::read(&path).ok()?.windows(BODY.len()).position(|bytes| bytes == BODY)?;
        Some((path, at as u64))
    })
}

fn flip(folder: &Path) {
    let (path, at) = find(folder).unwrap();
    fs::File::options().write(true).open(path).unwrap().write_all_at(&[!BODY[0]], at).unwrap();
    assert_eq!(find(folder), None);
}

#[tokio::test]
async fn background_check_has_a_far_timer_mended_before_it_is_due() {
    let group = Group::running().await;
    let leader = group.leader().await;
    let tomorrow = property::with("", &[(property::DELAY_SECONDS, "86400")]);
    group.client(leader).await.ok(send("orders", 0, &tomorrow, BODY)).await;
    flip(&group.folders[leader]);
    eventually("it is mended", async || find(&group.folders[leader]).is_some()).await;
}

#[tokio::test]
async fn doctor_names_damage_that_no_replica_can_mend() {
    let home = Home::new();
    let server = Server::start(&mut home.plain());
    server.broker().await.ok(send("orders", 0, "", BODY)).await;
    flip(&home.path("ogive-data"));
    let http = server.http();
    let kinds = async || http.column("GET /api/doctor", "findings", "kind").await;
    eventually("the doctor knows", async || kinds().await.contains(&"damaged-log".into())).await;
    assert!(server.log().contains(".log is damaged at position"));
}

#[tokio::test]
async fn backup_of_a_damaged_folder_is_kept_and_says_so() {
    for is_sealed in [false, true] {
        let home = Home::new();
        let server = Server::start(&mut home.plain());
        let client = server.broker().await;
        client.ok(send("orders", 0, "", BODY)).await;
        if is_sealed {
            client.ok(send("orders", 0, "", vec![b'.'; 300_000])).await;
        }
        server.stop();
        flip(&home.path("ogive-data"));
        let backup = home.bare().args(["backup", "all.tar"]).output().unwrap();
        assert_contains(&String::from_utf8_lossy(&backup.stderr), "has the folder's damage in 1 segment");
        assert!(!backup.status.success() && home.path("all.tar").exists());
    }
}
