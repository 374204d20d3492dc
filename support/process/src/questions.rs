//! System calls that only ask for information, and so are no input or output.
//!
//! There are two kinds. A fact, such as the process's id or the machine's memory, would be different in a replay, and could
//! send the region down another path. So its answer is recorded, and given again. A clock is read live, as it is through the
//! vDSO: a loop that waits on recorded readings would not take its true time. Either way, the application's own call decides
//! whether the result depends on an answer that changes.

use crate::calls;
use crate::sys;
use crate::{Addr, PAGE};
use alloc::vec::Vec;
use serde::{Deserialize, Serialize};

pub const FACTS: [i64; 14] = [
    libc::SYS_getpid,
    libc::SYS_getppid,
    libc::SYS_gettid,
    libc::SYS_getuid,
    libc::SYS_geteuid,
    libc::SYS_getgid,
    libc::SYS_getegid,
    libc::SYS_getpgrp,
    libc::SYS_sysinfo,
    libc::SYS_uname,
    libc::SYS_getcwd,
    libc::SYS_getrlimit,
    libc::SYS_prlimit64,
    libc::SYS_sched_getaffinity,
];

pub const CLOCKS: [i64; 7] = [
    libc::SYS_clock_gettime,
    libc::SYS_clock_getres,
    libc::SYS_gettimeofday,
    libc::SYS_time,
    libc::SYS_times,
    libc::SYS_getrusage,
    libc::SYS_getcpu,
];

/// What is asked, without the address for the answer, which differs when the region is compiled otherwise.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Question {
    pub number: i64,
    /// The argument that says what it is about, such as a resource, or how much room the answer has.
    subject: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Answer {
    pub question: Question,
    /// The number in its team of the thread that asked.
    pub thread: u32,
    pub result: i64,
    /// What the kernel wrote.
    pub bytes: Vec<u8>,
}

/// How much the kernel writes.
#[derive(Clone, Copy)]
enum Length {
    Fixed(usize),
    AsReturned,
}

/// A question as a program has put it.
pub struct Asked {
    pub question: Question,
    pub arguments: [u64; 6],
    /// Which argument is the address for the answer.
    output: Option<(usize, Length)>,
}

impl Asked {
    /// `None` for a call that does more than ask.
    pub fn decode(number: u64, arguments: [u64; 6]) -> Option<Self> {
        let number = number as i64;
        let [first, second, third, ..] = arguments;
        let fixed = |position: usize, bytes: usize| Some((position, Length::Fixed(bytes)));
        // An `int` argument leaves the upper half of its register undefined.
        let int = |argument: u64| u64::from(argument as u32);
        let (subject, output) = match number {
            libc::SYS_sysinfo => (0, fixed(0, size_of::<libc::sysinfo>())),
            libc::SYS_uname => (0, fixed(0, size_of::<libc::utsname>())),
            libc::SYS_getcwd => (second, Some((0, Length::AsReturned))),
            libc::SYS_getrlimit => (int(first), fixed(1, size_of::<libc::rlimit>())),
            libc::SYS_prlimit64 if int(first) == 0 && third == 0 => (int(second), fixed(3, size_of::<libc::rlimit>())),
            libc::SYS_prlimit64 => return None,
            libc::SYS_sched_getaffinity => (int(second), Some((2, Length::AsReturned))),
            libc::SYS_clock_gettime | libc::SYS_clock_getres => (int(first), fixed(1, size_of::<libc::timespec>())),
            libc::SYS_gettimeofday if second == 0 => (0, fixed(0, size_of::<libc::timeval>())),
            libc::SYS_time => (0, fixed(0, size_of::<libc::time_t>())),
            libc::SYS_times => (0, fixed(0, size_of::<libc::tms>())),
            libc::SYS_getrusage => (int(first), fixed(1, size_of::<libc::rusage>())),
            libc::SYS_getcpu if second == 0 => (0, fixed(0, size_of::<u32>())),
            _ if FACTS.contains(&number) => (0, None),
            _ => return None,
        };
        let output = output.filter(|&(position, _)| arguments[position] != 0);
        Some(Self { question: Question { number, subject }, arguments, output })
    }

    /// Where the program wants the answer. Null if it is the call's result alone.
    pub fn destination(&self) -> Addr {
        Addr(self.output.map_or(0, |(position, _)| self.arguments[position]))
    }

    /// Asks the kernel, and writes none of the program's memory.
    pub fn put<'a>(&self, room: &'a mut [u8; PAGE as usize]) -> (i64, &'a [u8]) {
        let mut arguments = self.arguments;
        if let Some((position, _)) = self.output {
            arguments[position] = room.as_mut_ptr() as u64;
        }
        // SAFETY: these calls change nothing, and write only to their one output. No answer is longer than a page.
        let result = unsafe { sys::call(self.question.number, arguments) };
        let length = match (result, self.output) {
            (Ok(_), Some((_, Length::Fixed(bytes)))) => bytes,
            (Ok(bytes), Some((_, Length::AsReturned))) => bytes as usize,
            _ => 0,
        };
        (calls::raw(result), &room[..length])
    }
}
