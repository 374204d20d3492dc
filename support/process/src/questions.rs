//! System calls that only ask for information, and so are no input or output.
//!
//! There are two kinds. A fact, such as the process's id or the machine's memory, would be different in a replay, and could
//! send the region down another path. So its answer is recorded, and given again. A clock changes between the capturing child and
//! the application, so its readings are [`exchanges`](crate::exchanges). A reading that is not among those is answered live. Either
//! way, the application's own call decides whether the result depends on an answer that changes.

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

/// What is asked. It leaves out the address for the answer, which differs when the region is compiled otherwise.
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

/// Where the kernel writes its answer.
#[derive(Clone, Copy)]
struct Output {
    /// The position of the argument that holds the address.
    argument: usize,
    length: Length,
}

/// A question as a program has put it.
///
/// Only [`Self::decode`] makes one, so the call is known to write nowhere but to its output.
pub struct Asked {
    question: Question,
    arguments: [u64; 6],
    output: Option<Output>,
}

impl Asked {
    /// Returns `None` for a call that does more than ask.
    pub fn decode(number: u64, mut arguments: [u64; 6]) -> Option<Self> {
        let number = number as i64;
        let [first, second, third, ..] = arguments;
        let fixed = |argument, bytes| Some(Output { argument, length: Length::Fixed(bytes) });
        let as_returned = |argument| Some(Output { argument, length: Length::AsReturned });
        // An `int` argument leaves the upper half of its register undefined.
        let int = |argument: u64| u64::from(argument as u32);
        let (subject, output) = match number {
            libc::SYS_sysinfo => (0, fixed(0, size_of::<libc::sysinfo>())),
            libc::SYS_uname => (0, fixed(0, size_of::<libc::utsname>())),
            libc::SYS_getcwd => (second, as_returned(0)),
            libc::SYS_getrlimit => (int(first), fixed(1, size_of::<libc::rlimit>())),
            libc::SYS_prlimit64 if int(first) == 0 && third == 0 => (int(second), fixed(3, size_of::<libc::rlimit>())),
            libc::SYS_prlimit64 => return None,
            libc::SYS_sched_getaffinity => (int(second), as_returned(2)),
            libc::SYS_clock_gettime | libc::SYS_clock_getres => (int(first), fixed(1, size_of::<libc::timespec>())),
            // The time zone, which has been obsolete for decades, is not filled in.
            libc::SYS_gettimeofday => {
                arguments[1] = 0;
                (0, fixed(0, size_of::<libc::timeval>()))
            }
            libc::SYS_time => (0, fixed(0, size_of::<libc::time_t>())),
            libc::SYS_times => (0, fixed(0, size_of::<libc::tms>())),
            libc::SYS_getrusage => (int(first), fixed(1, size_of::<libc::rusage>())),
            libc::SYS_getcpu if second == 0 => (0, fixed(0, size_of::<u32>())),
            _ if FACTS.contains(&number) => (0, None),
            _ => return None,
        };
        let output = output.filter(|output| arguments[output.argument] != 0);
        Some(Self { question: Question { number, subject }, arguments, output })
    }

    pub fn question(&self) -> Question {
        self.question
    }

    /// If the question is about the calling thread's cores, this makes it about those of `thread`.
    pub fn on_behalf_of(mut self, thread: u64) -> Self {
        if self.question.number == libc::SYS_sched_getaffinity && self.arguments[0] as u32 == 0 {
            self.arguments[0] = thread;
        }
        self
    }

    /// Returns the address at which the program wants the answer, or null if the call's result is the whole answer.
    pub fn destination(&self) -> Addr {
        Addr(self.output.map_or(0, |output| self.arguments[output.argument]))
    }

    /// Puts the question to the kernel, and returns the call's result and the answer. The answer goes into `room`, and none of
    /// the program's memory is written.
    pub fn ask_kernel<'a>(&self, room: &'a mut [u8; PAGE as usize]) -> (i64, &'a [u8]) {
        let mut arguments = self.arguments;
        if let Some(output) = self.output {
            arguments[output.argument] = room.as_mut_ptr() as u64;
        }
        // SAFETY: these calls change nothing, and write only to their one output. No answer is longer than a page.
        let result = unsafe { sys::call(self.question.number, arguments) };
        let length = match (result, self.output.map(|output| output.length)) {
            (Ok(_), Some(Length::Fixed(bytes))) => bytes,
            (Ok(bytes), Some(Length::AsReturned)) => bytes as usize,
            _ => 0,
        };
        (calls::raw(result), &room[..length])
    }
}
