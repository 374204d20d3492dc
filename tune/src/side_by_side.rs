//! Does the same work for several items, on a few threads.

use std::sync::Mutex;

/// The results are in the order of the items.
pub fn map<T: Send, R: Send>(items: impl IntoIterator<Item = T>, width: usize, work: impl Fn(T) -> R + Sync) -> Vec<R> {
    let waiting = Mutex::new(Vec::from_iter(items).into_iter().enumerate());
    let next = || waiting.lock().expect("no thread panics while it takes an item").next();
    let work_through = || std::iter::from_fn(next).map(|(position, item)| (position, work(item))).collect::<Vec<_>>();
    let mut done: Vec<_> = std::thread::scope(|scope| {
        let threads: Vec<_> = (0..width.max(1)).map(|_| scope.spawn(work_through)).collect();
        threads.into_iter().flat_map(|thread| thread.join().expect("the work does not panic")).collect()
    });
    done.sort_by_key(|&(position, _)| position);
    done.into_iter().map(|(_, result)| result).collect()
}
