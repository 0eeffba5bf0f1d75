//! Damaged images: each kind that is planted is named, and random damage does no harm.

use lightfoot::{Errno, Task};
use lightfoot_ufs::{Layout, Options};
use test_support::{Snapshot, rounds};

use crate::exercise::{Sample, exercise};
use crate::image::*;

struct Places {
    raw: Raw,
    /// Where the inodes are.
    dir: usize,
    small: usize,
    large: usize,
}

fn sample() -> Places {
    let image = Sample::image();
    let [dir, small, large] = edit(&image, |task| {
        ["outer", "outer/small", "large"].map(|path| task.metadata(path).unwrap().ino())
    });
    let raw = Raw(image.to_vec());
    Places { dir: raw.inode(dir), small: raw.inode(small), large: raw.inode(large), raw }
}

/// With the word at `at` changed, and no check-hashes.
fn planted(raw: &Raw, at: usize, value: usize) -> Raw {
    let mut raw = raw.clone().unhashed();
    raw.put(at, value);
    raw
}

#[test]
fn the_checker_names_what_a_crash_can_leave_and_mends_it() {
    let Places { raw, dir, small, large } = sample();
    let (group, whole) = (raw.group(0), contents(&raw.image()));
    let (free_map, last_group) = (group + raw.get(group + 96), raw.group(raw.field(44) - 1));
    let last_map = last_group + raw.get(last_group + 96) + raw.get(last_group + 20) / 8 - 4;
    let data = raw.get(large + 112);
    let dots = raw.fragment(raw.get(dir + 112)) + 12;
    for (at, value, complaint) in [
        (small, raw.get(small) + (1 << 16), "counts 2 names, and has 1"),
        (small + 24, 9, "counts 9 sectors"),
        (small + 120, data, "blocks past its end"),
        (dots, raw.get(raw.entry("inner")), "stale `..`"),
        (last_map, 0, "has leaked"),
        (free_map + data / 8, 0xff, "free that are in use"),
        (group + raw.get(group + 92), 3, "free that are in use"),
        (group + 28, 1, "cylinder group 0 has wrong counts"),
        (group + 56, 9, "cylinder group 0 has wrong counts"),
        (raw.fragment(raw.field(1096)), 9, "summary area"),
        (SUPERBLOCK + 1016, 1, "superblock has wrong counts"),
        (SUPERBLOCK + 208, 0, "not unmounted cleanly"),
    ] {
        let image = planted(&raw, at, value).image();
        assert!(
            problems(&image).concat().contains(complaint),
            "{complaint}: {:?}",
            problems(&image)
        );
        assert!(Options::new().repair(image.clone()).unwrap().is_repairable(), "{complaint}");
        assert_consistent(&image);
        contents(&image).assert_equals(&whole, complaint);
    }
}

#[test]
fn what_has_lost_its_name_goes_to_lost_and_found() {
    let raw = sample().raw;
    let (entry, ino) = (raw.entry("outer"), raw.get(raw.entry("outer")));
    let image = planted(&raw, entry, 0).image();
    assert!(problems(&image).concat().contains("lost+found"));
    Options::new().repair(image.clone()).unwrap();
    assert_eq!(
        edit(&image, |task| task.read(format!("lost+found/#{ino}/small")).unwrap()),
        [1; 700]
    );
}

#[test]
fn other_damage_is_named_and_left_alone() {
    let Places { raw, dir, small, large } = sample();
    let (entry, indirect) = (raw.entry("small"), raw.get(large + 208));
    for (at, value, complaint, breaks_reading) in [
        (small, 0o170644, "type is unknown", true),
        (small + 20, 1 << 30, "size is impossible", true),
        (small + 112, 1 << 20, "outside the data area", true),
        (small + 112, raw.get(large + 112), "in use twice", false),
        (small + 112, 0, "last byte lies in a hole", false),
        (raw.fragment(indirect), indirect, "in use twice", false),
        (dir + 112, 0, "directory with a hole", true),
        (raw.fragment(raw.get(large + 96)), 5000, "extended attributes", true),
        (entry, 100, "not in use", true),
        (entry + 4, 0, "malformed", true),
        (entry + 4, raw.get(entry + 4) ^ 2 << 16, "wrong type", false),
        (entry + 8, usize::from(b'/') * 0x0101_0101, "invalid", true),
        (raw.group(1) + 4, 0, "cylinder group 1", false),
    ] {
        let damaged = planted(&raw, at, value);
        let image = damaged.image();
        assert!(
            problems(&image).concat().contains(complaint),
            "{complaint}: {:?}",
            problems(&image)
        );
        assert!(!Options::new().repair(image.clone()).unwrap().is_repairable(), "{complaint}");
        assert!(image.to_vec() == damaged.0, "{complaint}");
        let error = Snapshot::try_of(&mount(image, &Options::new()), ".").err();
        assert_eq!(error.is_some(), breaks_reading, "{complaint}");
        assert!(error.is_none_or(|error| error.to_string().contains("is damaged")), "{complaint}");
    }
}

#[test]
fn each_check_hash_is_checked() {
    let Places { raw, small, .. } = sample();
    for (at, structure) in
        [(SUPERBLOCK + 144, "superblock"), (raw.group(0) + 136, "group 0"), (small + 4, "inode")]
    {
        let mut raw = raw.clone();
        raw.0[at] ^= 1;
        assert!(problems(&raw.image()).concat().contains("check-hash"), "{structure}");
        let use_it = |task: Task| task.read("/outer/small").and(task.write("/new", "x"));
        let error =
            writable().open_storage(raw.image()).map(Task::new).and_then(use_it).unwrap_err();
        assert!(error == Errno::EUCLEAN && error.to_string().contains(structure), "{error}");
    }
}

#[test]
fn a_directory_that_contains_itself_or_its_ancestor_is_an_error() {
    let raw = sample().raw;
    for ancestor in [2, raw.get(raw.entry("outer")), raw.get(raw.entry("inner"))] {
        let image = planted(&raw, raw.entry("deepest"), ancestor).image();
        assert!(problems(&image).concat().contains("second name"));
        for options in [writable(), writable().cache_budget(0)] {
            let task = mount(image.clone(), &options);
            let error = Snapshot::try_of(&task, ".").unwrap_err();
            assert!(error == Errno::ELOOP && error.to_string().contains("directory"), "{error}");
        }
        assert!(mount(image, &writable()).remove_dir_all("outer").is_err());
    }
}

#[test]
fn random_damage_causes_no_panic_or_hang() {
    let Sample { bytes, words } = Sample::new();
    for seed in 0..rounds(1500) {
        let (mut raw, mut random) = (Raw(bytes.clone()), fastrand::Rng::with_seed(seed));
        for _ in 0..random.usize(1..8) {
            let at = words[random.usize(..words.len())];
            let (old, other) = (raw.get(at), raw.get(words[random.usize(..words.len())]));
            let values =
                [0, usize::MAX, old ^ 1 << random.u8(..32), old + 1, other, random.usize(..1024)];
            raw.put(at, values[random.usize(..values.len())]);
        }
        assert!(std::panic::catch_unwind(|| exercise(&raw.0)).is_ok(), "seed {seed}");
    }
}

#[test]
fn lost_and_found_can_take_a_block_that_the_same_repair_freed() {
    let image = formatted(Layout::new().sizes(4096, 4096), MIB);
    let ino = edit(&image, |task| {
        let file = task.create("cut").unwrap();
        [11, 12].iter().for_each(|block| drop(file.write_at(&[1; 4096], block * 4096)));
        task.write("stray", "").unwrap();
        file.metadata().unwrap().ino()
    });
    let raw = Raw(image.to_vec());
    let mut raw = planted(&raw, raw.entry("stray"), 0);
    // The file now ends before its indirect block, which is the first that repair frees.
    let (inode, indirect) = (raw.inode(ino), raw.fragment(raw.get(raw.inode(ino) + 208)));
    raw.put(inode + 112, raw.get(indirect));
    raw.put(indirect, 0);
    raw.put(inode + 16, 12 * 4096);
    let image = raw.image();
    Options::new().repair(image.clone()).unwrap();
    assert_consistent(&image);
    assert_eq!(edit(&image, |task| task.read_dir("lost+found").unwrap().count()), 1);
}

#[test]
fn a_summary_among_any_group_s_inodes_is_refused_before_a_repair_can_write_it() {
    let raw = sample().raw;
    for group in 0..raw.field(44) {
        let damaged = planted(&raw, SUPERBLOCK + 1096, group * raw.field(188) + raw.field(16));
        let image = damaged.image();
        let error = Options::new().repair(image.clone()).unwrap_err();
        assert!(error.to_string().contains("the summary's place"), "{error}");
        assert!(image.to_vec() == damaged.0);
    }
}

#[test]
fn a_directory_s_second_name_is_damage() {
    let image = formatted(Layout::new(), MIB);
    edit(&image, |task| ["first/inner", "second"].map(|dir| task.create_dir_all(dir).unwrap()));
    let mut raw = Raw(image.to_vec());
    raw.put(raw.entry("second"), raw.get(raw.entry("first")));
    for budget in [0, 1 << 20] {
        let task = mount(raw.image(), &Options::new().cache_budget(budget));
        assert!(task.exists("first/inner").unwrap());
        assert_eq!(task.read_dir("second").unwrap_err(), Errno::EUCLEAN);
        assert!(task.exists("first/inner").unwrap());
    }

    let second = raw.entry("second");
    raw.0[second + 7..second + 14].copy_from_slice(b"\x05first\0");
    let mut listing = mount(raw.image(), &Options::new()).read_dir(".").unwrap();
    assert_eq!(listing.find_map(Result::err).unwrap(), Errno::EUCLEAN);
}
