//! Prefix reductions.

use super::powers;
use crate::schedule::{Builder, Span};
use crate::{Collective, Family};

pub fn inclusive(s: &mut Builder, input: Span, output: Span) {
    let family = s.choose(Collective::Scan, input.len).family;
    let len = if family == Family::Chain { s.stage() } else { s.segment() };
    s.in_segments(len, [input, output], |s, input, output| match family {
        Family::Chain => chain(s, input, output),
        _ => doubling(s, 0, input, output),
    });
}

/// Rank 0's output is left alone.
pub fn exclusive(s: &mut Builder, input: Span, output: Span) {
    let family = s.choose(Collective::Exscan, input.len).family;
    let len = if family == Family::Chain { s.stage() } else { s.segment() };
    s.in_segments(len, [input, output], |s, input, output| match family {
        Family::Chain => exclusive_chain(s, input, output),
        _ => shift_and_double(s, input, output),
    });
}

/// Hillis and Steele's, among the ranks from `first` on.
fn doubling(s: &mut Builder, first: u32, input: Span, output: Span) {
    let (me, n) = s.place();
    let (mut partial, lower) = (input, s.scratch(input.len));
    for distance in powers(2, n - first) {
        if me + distance < n {
            s.send(me + distance, partial);
        }
        if me >= first + distance {
            s.receive(me - distance, lower);
            s.reduce(lower, partial, output);
            partial = output;
        }
    }
    s.copy(partial, output);
}

fn shift_and_double(s: &mut Builder, input: Span, output: Span) {
    let (me, n) = s.place();
    if me + 1 < n {
        s.send(me + 1, input);
    }
    if me > 0 {
        let shifted = s.scratch(input.len);
        s.receive(me - 1, shifted);
        doubling(s, 1, shifted, output);
    }
}

fn chain(s: &mut Builder, input: Span, output: Span) {
    let (me, n) = s.place();
    if me == 0 {
        s.copy(input, output);
    } else {
        let lower = s.scratch(input.len);
        s.receive(me - 1, lower);
        s.reduce(lower, input, output);
    }
    if me + 1 < n {
        s.send(me + 1, output);
    }
}

fn exclusive_chain(s: &mut Builder, input: Span, output: Span) {
    let (me, n) = s.place();
    match (me > 0, me + 1 < n) {
        (false, false) => {}
        (false, true) => s.send(1, input),
        (true, false) => s.receive(me - 1, output),
        (true, true) => {
            let [lower, sum] = [(); 2].map(|()| s.scratch(input.len));
            s.receive(me - 1, lower);
            s.reduce(lower, input, sum);
            s.send(me + 1, sum);
            s.copy(lower, output);
        }
    }
}
