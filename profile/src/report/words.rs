//! Numbers and names as people read them.

use ferrule_base::fold_ranges;

/// A name from the program or its machine, with nothing left in it that a terminal would act on or
/// that would reorder the text around it.
pub fn plain(name: &str) -> String {
    let is_layout = |c| matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    name.replace(|c: char| c.is_control() || is_layout(c), "?")
}

/// At most `most` characters, of which the middle is left out.
pub fn shortened(text: &str, most: usize) -> String {
    let chars = Vec::from_iter(text.chars());
    if chars.len() <= most {
        return text.to_owned();
    }
    let kept = (most - 3) / 2;
    let (start, end) = (&chars[..kept], &chars[chars.len() - kept..]);
    format!("{}...{}", String::from_iter(start), String::from_iter(end))
}

/// The name of a C++ function less its list of parameters.
pub fn without_parameters(function: &str) -> &str {
    let (list, mut depth) = (function.trim_end_matches(" const"), 0);
    let start = list.rfind(|c| {
        depth += i32::from(c == ')') - i32::from(c == '(');
        depth == 0
    });
    start.filter(|&start| start > 0 && list.ends_with(')')).map_or(function, |start| &list[..start])
}

pub fn percent(share: f64) -> String {
    let digits = usize::from((0.0005..0.0995).contains(&share));
    format!("{:.digits$}%", 100.0 * share)
}

pub fn time(seconds: f64) -> String {
    match seconds {
        ..=0.0 => "0 s".to_owned(),
        ..0.9995e-3 => format!("{} us", three_digits(seconds * 1e6)),
        ..0.9995 => format!("{} ms", three_digits(seconds * 1e3)),
        _ => format!("{} s", three_digits(seconds)),
    }
}

pub fn bytes(mut amount: f64) -> String {
    let mut units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"].as_slice();
    while amount >= 1023.5 && units.len() > 1 {
        (amount, units) = (amount / 1024.0, &units[1..]);
    }
    let is_whole = units[0] == "B" || amount.fract() == 0.0;
    format!("{} {}", if is_whole { format!("{amount:.0}") } else { three_digits(amount) }, units[0])
}

fn three_digits(value: f64) -> String {
    let decimals = usize::from(value < 99.95) + usize::from(value < 9.995);
    format!("{value:.decimals$}")
}

/// "12,345"
pub fn number(value: u64) -> String {
    match value {
        ..1000 => value.to_string(),
        _ => format!("{},{:03}", number(value / 1000), value % 1000),
    }
}

/// "1 rank", "2,048 ranks"
pub fn count(value: usize, noun: &str) -> String {
    format!("{} {noun}{}", number(value as u64), if value == 1 { "" } else { "s" })
}

/// "rank 2", "rank 2 and rank 3", "ranks 2-5,9". They are in order.
pub fn ranks(ranks: &[u32]) -> String {
    match ranks {
        [rank] => format!("rank {rank}"),
        [first, second] => format!("rank {first} and rank {second}"),
        _ => format!("ranks {}", shortened(&fold_ranges(ranks.iter().copied()), 40)),
    }
}

/// Breaks `text` into lines of `width`, the first after `first` and the others after as many spaces.
pub fn wrapped(first: &str, text: &str, width: usize) -> String {
    let mut lines = vec![String::new()];
    let mut words = text.split(' ').peekable();
    while let Some(word) = words.next() {
        // People search the output for "rank 2", so that stays on one line.
        let number = words.next_if(|_| word == "rank").map(|number| format!(" {number}"));
        let word = word.to_owned() + &number.unwrap_or_default();
        let line = lines.last_mut().expect("there is one");
        if line.is_empty() {
            *line = word;
        } else if first.len() + line.chars().count() + word.chars().count() < width {
            *line += &format!(" {word}");
        } else {
            lines.push(word);
        }
    }
    format!("{first}{}\n", lines.join(&format!("\n{}", " ".repeat(first.len()))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_parameters_are_cut_from_a_name() {
        let cut = ["halo", "A::map(int (*) [2]) const", "(anonymous namespace)::f()", "f()::{x}"];
        let expected = ["halo", "A::map", "(anonymous namespace)::f", "f()::{x}"];
        assert_eq!(cut.map(without_parameters), expected);
    }

    #[test]
    fn figures_keep_three_digits_at_the_edges_of_their_units() {
        assert_eq!(
            [0.0, 9.996e-4, 0.0999, 12.34].map(time),
            ["0 s", "1.00 ms", "99.9 ms", "12.3 s"]
        );
        assert_eq!([7.4, 1024.0, 1536.0].map(bytes), ["7 B", "1 KiB", "1.50 KiB"]);
        assert_eq!([0.0001, 0.012, 0.0999].map(percent), ["0%", "1.2%", "10%"]);
        assert_eq!(number(1_002_030), "1,002,030");
    }
}
