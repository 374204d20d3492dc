//! Leads from the paths of the captured build to those of the checkout that is being tried.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

/// The top folder of the sources when the slices were captured, and now.
#[derive(Clone, Copy, Debug)]
pub struct Checkout<'a> {
    pub then: &'a Path,
    pub now: &'a Path,
}

impl Checkout<'_> {
    /// The project may be a folder of a larger checkout, with sources beside it. So this goes up from the two projects, through
    /// folders of the same name, for as long as that leads to new copies of more of the captured `files`.
    pub fn widened(self, files: &[&Path]) -> Self {
        let mut widest = self;
        let mut level = self;
        while level.then != level.now && level.then.file_name() == level.now.file_name() {
            let Some((then, now)) = level.then.parent().zip(level.now.parent()) else { break };
            level = Self { then, now };
            let is_gained = |file: &&&Path| file.starts_with(then) && !file.starts_with(widest.then);
            let has_copy = |file: &&Path| Path::new(&level.moved(file)).exists();
            if then.parent().is_some() && files.iter().filter(is_gained).any(has_copy) {
                widest = level;
            }
        }
        widest
    }

    /// Moves a path, or the path in a flag such as `-I/old/include`, from the old folder to the new one.
    pub fn moved(self, word: impl AsRef<OsStr>) -> OsString {
        let word = word.as_ref().as_bytes();
        let then = self.then.as_os_str().as_bytes();
        let is_whole_folder = |&start: &usize| matches!(word.get(start + then.len()), None | Some(b'/' | b'"'));
        let Some(start) = memchr::memmem::find_iter(word, then).find(is_whole_folder) else {
            return OsString::from_vec(word.into());
        };
        OsString::from_vec([&word[..start], self.now.as_os_str().as_bytes(), &word[start + then.len()..]].concat())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_paths_inside_the_old_folder_move_to_the_new_one() {
        let checkout = Checkout { then: "/home/app".as_ref(), now: "/ci/7".as_ref() };
        assert_eq!(checkout.moved("-I/home/app/include"), "-I/ci/7/include");
        assert_eq!(checkout.moved("/home/app"), "/ci/7");
        assert_eq!(checkout.moved("/home/apple/main.c"), "/home/apple/main.c");
    }

    #[test]
    fn sources_beside_the_project_move_with_it_if_the_new_checkout_has_them() {
        let top = tempfile::tempdir().unwrap();
        let project = top.path().join("app");
        let checkout = Checkout { then: "/home/old/app".as_ref(), now: &project };
        let beside = Path::new("/home/old/lib.c");
        assert_eq!(checkout.widened(&[beside]).moved(beside), beside);
        std::fs::write(top.path().join("lib.c"), "").unwrap();
        assert_eq!(checkout.widened(&[beside]).moved(beside), top.path().join("lib.c"));
    }
}
