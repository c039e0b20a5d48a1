//! Intel MPI's `I_MPI_PIN` variables, and the options that stand for them.

use anyhow::{Context, Result, bail, ensure};

use super::{Launcher, Options, mapping, set, switch};
use crate::mpiexec::binding::{BindTo, Binding, Domain, DomainOrder, Level, Numbers};
use crate::mpiexec::binding::{Pinning, Selection};
use crate::mpiexec::hosts::parse_count;

const PIN: &str = "I_MPI_PIN";
const LIST: &str = "I_MPI_PIN_PROCESSOR_LIST";
const OLD_LIST: &str = "I_MPI_PIN_PROCS";
const EXCLUDED: &str = "I_MPI_PIN_PROCESSOR_EXCLUDE_LIST";
const DOMAIN: &str = "I_MPI_PIN_DOMAIN";
const ORDER: &str = "I_MPI_PIN_ORDER";
const CELL: &str = "I_MPI_PIN_CELL";

pub const VARIABLES: [(&str, &str); 7] = [
    (PIN, "0 leaves ranks unbound"),
    (
        LIST,
        "a processor for each rank of a node, as in 0,4-7; or all, allcores or allsocks, with :map=ORDER",
    ),
    (OLD_LIST, "the same"),
    (EXCLUDED, "processors that no rank gets"),
    (
        DOMAIN,
        "what each rank gets: core, cache1 to cache3, numa, socket, node, N threads, omp, auto, or [MASK,...]",
    ),
    (ORDER, "bunch (the default), compact, spread, scatter or range"),
    (CELL, "core leaves out all but the first hardware thread of each core"),
];

/// What the variables ask for, if anything. `variable` gives one program's values.
pub fn binding(variable: impl Fn(&str) -> Option<String>) -> Result<Option<Binding>> {
    let text = |name: &str| variable(name).map(|text| text.trim().to_ascii_lowercase());
    if VARIABLES.iter().all(|(name, _)| text(name).is_none()) {
        return Ok(None);
    }
    if !text(PIN).map_or(Ok(true), |text| switch(&text)).context(PIN)? {
        return Ok(Some(Binding::Unbound));
    }
    let pinning = Pinning {
        domain: Domain::Auto,
        order: text(ORDER).map_or(Ok(DomainOrder::Bunch), |text| order(&text)).context(ORDER)?,
        one_thread_a_core: match text(CELL).as_deref() {
            None | Some("unit") => false,
            Some("core") => true,
            Some(other) => bail!("{CELL}: expected unit or core, not {other:.80?}"),
        },
        excluded: text(EXCLUDED)
            .map(|it| Numbers::parse(&it))
            .transpose()
            .context(EXCLUDED)?
            .unwrap_or_default(),
    };
    let binding = match (text(LIST).or(text(OLD_LIST)), text(DOMAIN)) {
        (Some(list), _) => processors(&list, pinning).context(LIST)?,
        (_, Some(shape)) => domains(&shape, pinning, text("OMP_NUM_THREADS")).context(DOMAIN)?,
        _ => Binding::Pinned(pinning),
    };
    Ok(Some(binding))
}

fn order(name: &str) -> Result<DomainOrder> {
    Ok(match name {
        "bunch" | "range" => DomainOrder::Bunch,
        "compact" => DomainOrder::Compact,
        "spread" => DomainOrder::Spread,
        "scatter" => DomainOrder::Scatter,
        _ => bail!("expected bunch, compact, spread, scatter or range, not {name:.80?}"),
    })
}

fn processors(value: &str, pinning: Pinning) -> Result<Binding> {
    if value.starts_with(|c: char| c.is_ascii_digit()) {
        let numbers = Numbers::parse(value)?;
        let kept = numbers.iter().filter(|&cpu| !pinning.excluded.contains(cpu));
        let items =
            Vec::from_iter(kept.map(|cpu| Selection::of_threads(LIST, Numbers::from_iter([cpu]))));
        ensure!(!items.is_empty(), "{EXCLUDED} leaves none of them");
        return Ok(Binding::Listed { items, repeats: true });
    }
    let (set, map) = value.split_once(':').unwrap_or(if value.contains('=') {
        ("", value)
    } else {
        (value, "")
    });
    let domain = match set {
        "" | "allcores" => Domain::Processor,
        "all" => Domain::Threads(1),
        "allsocks" | "allsockets" => Domain::Part(Level::Package),
        _ => bail!("expected a list like 0,4-7, all, allcores or allsocks, not {set:.80?}"),
    };
    let order = match map.strip_prefix("map=") {
        Some(name) => order(name)?,
        None if map.is_empty() => DomainOrder::Compact,
        None => bail!("{map:.80?} is not supported; list the processors, or write :map=scatter"),
    };
    Ok(Binding::Pinned(Pinning { domain, order, ..pinning }))
}

fn domains(value: &str, pinning: Pinning, threads: Option<String>) -> Result<Binding> {
    if let Some(masks) = value.strip_prefix('[').and_then(|it| it.strip_suffix(']')) {
        let item = |mask| Ok(Selection::of_threads(DOMAIN, parse_mask(mask, &pinning.excluded)?));
        let items = masks.split(',').map(item).collect::<Result<_>>()?;
        return Ok(Binding::Listed { items, repeats: true });
    }
    let (shape, layout) = value.split_once(':').unwrap_or((value, "platform"));
    let domain = match shape {
        "auto" => Domain::Auto,
        // The variable may list a count for each level of nesting.
        "omp" => match threads.as_deref().and_then(|counts| counts.split(',').next()) {
            Some(count) => Domain::Threads(parse_count(count).context("OMP_NUM_THREADS")?),
            None => Domain::Auto,
        },
        "cache1" => Domain::Part(Level::Core),
        "cache2" => Domain::Part(Level::L2Cache),
        "cache3" | "cache" => Domain::Part(Level::L3Cache),
        "sock" => Domain::Part(Level::Package),
        _ if shape.starts_with(|c: char| c.is_ascii_digit()) => {
            Domain::Threads(parse_count(shape)?)
        }
        _ => Domain::Part(Level::parse(shape)?),
    };
    let order = if layout == "platform" { pinning.order } else { order(layout)? };
    Ok(Binding::Pinned(Pinning { domain, order, ..pinning }))
}

fn parse_mask(mask: &str, excluded: &Numbers) -> Result<Numbers> {
    let digits = mask.trim().trim_start_matches("0x").chars().rev().map(|digit| digit.to_digit(16));
    let digits: Option<Vec<u32>> = digits.collect();
    let digits = digits.with_context(|| format!("{mask:.80?} is not a hexadecimal mask"))?;
    let is_set = |&cpu: &usize| digits[cpu / 4] >> (cpu % 4) & 1 == 1 && !excluded.contains(cpu);
    let numbers = Numbers::from_iter((0..digits.len() * 4).filter(is_set));
    ensure!(numbers.iter().next().is_some(), "the mask {mask:.80?} has no processor");
    Ok(numbers)
}

/// `-binding`, which is Hydra's name for `-bind-to`, or else Intel's `domain=core;order=compact`.
pub fn binding_option(options: &mut Options, value: &str) -> Result<()> {
    if !value.contains('=') {
        return mapping::bind_to(options, value);
    }
    options.note_launcher(Launcher::Intel);
    for item in value.split(';').map(str::trim).filter(|item| !item.is_empty()) {
        match item.split_once('=').unwrap_or((item, "")) {
            ("pin", value) => options.set_for_all(PIN, value),
            ("cell", value) => options.set_for_all(CELL, value),
            ("order", value) => options.set_for_all(ORDER, value),
            ("domain", "cell") => options.set_for_all(LIST, "allcores"),
            ("domain", value) => options.set_for_all(DOMAIN, value),
            ("map", masks) if masks.starts_with('[') => options.set_for_all(DOMAIN, masks),
            ("map", name) if order(name).is_ok() => options.set_for_all(LIST, item),
            ("map", list) => options.set_for_all(LIST, list),
            _ => {
                bail!("{item:.80?} is not supported; expected pin=, cell=, map=, domain= or order=")
            }
        }?;
    }
    Ok(())
}

/// `-cpu-bind`: so many hardware threads a rank, or `list:0-3:4,6`.
pub fn cpu_bind(options: &mut Options, value: &str) -> Result<()> {
    let Some(list) = value.strip_prefix("list:") else {
        return options.set_for_all(DOMAIN, parse_count(value)?.to_string());
    };
    let item = |item| Ok(Selection::of_threads("-cpu-bind", Numbers::parse(item)?));
    let items = list.split(':').map(item).collect::<Result<_>>()?;
    set(
        &mut options.placement.bind_to,
        Some(BindTo::Fixed(Binding::Listed { items, repeats: true })),
    )
}
