//! The limits that Linux's control groups put on a process's memory.

use std::path::{Path, PathBuf};

/// The limits of `groups`, as `/proc/self/cgroup` lists them, and of the groups above them.
pub fn memory_limits(groups: &str, mount: &Path) -> Vec<u64> {
    let mut limits = Vec::new();
    for line in groups.lines() {
        let [_, controllers, group] = line.splitn(3, ':').collect::<Vec<_>>()[..] else { continue };
        let Some((root, files)) = limit_files(controllers, mount) else { continue };
        // A container sees its own group as the root, whatever its path is.
        for folder in Path::new(group.trim_start_matches('/')).ancestors() {
            limits.extend(files.iter().filter_map(|file| read_limit(&root.join(folder).join(file))));
        }
    }
    limits
}

/// The root of a hierarchy that limits memory, and the names of the files with its limits. Version 2 names no controllers.
fn limit_files(controllers: &str, mount: &Path) -> Option<(PathBuf, &'static [&'static str])> {
    if controllers.is_empty() {
        Some((mount.into(), &["memory.max", "memory.high"]))
    } else if controllers.split(',').any(|name| name == "memory") {
        Some((mount.join("memory"), &["memory.limit_in_bytes"]))
    } else {
        None
    }
}

/// A group without a limit has no such file, or has `max` in it.
fn read_limit(file: &Path) -> Option<u64> {
    std::fs::read_to_string(file).ok()?.trim().parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn limits_are_found_in_both_versions_of_control_groups() {
        let mount = tempfile::tempdir().unwrap();
        for (file, text) in [
            ("pods/memory.max", "4096\n"),
            ("pods/broker/memory.max", "max\n"),
            ("pods/broker/memory.high", "8192\n"),
            ("pods/other/memory.max", "1\n"),
            ("memory/memory.limit_in_bytes", "2048\n"),
        ] {
            let path = mount.path().join(file);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        assert_eq!(memory_limits("0::/pods/broker\n", mount.path()), [8192, 4096]);
        assert_eq!(memory_limits("5:cpu:/pods\n4:memory:/docker/a1\n", mount.path()), [2048]);
        assert_eq!(memory_limits("0::/\n", mount.path()), [0; 0]);
    }
}
