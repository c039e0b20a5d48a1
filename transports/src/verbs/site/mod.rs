//! How a site wants its fabric used: our own settings, and else the variables of UCX and Open MPI.

mod syntax;

use std::collections::HashMap;
use std::fmt::Display;
use std::sync::LazyLock;
use std::time::Duration;

use ferrule_base::settings::verbs::*;
use ferrule_base::settings::{Described, Setting, Value};

pub use self::syntax::{Devices, Subnets};
use self::syntax::{Parsed, mca_mtu, number, ucx_mtu, ucx_partition, ucx_switch, ucx_timeout};
use crate::path::MAX_RAILS;

/// About a second, as in UCX. Congestion delays an acknowledgement for far less.
const ACK_TIMEOUT: u8 = 18;

/// With that time-out, a cut is noticed after about eight seconds.
const RETRIES: u8 = 6;

/// More seldom add bandwidth to one transfer, and each costs a registration.
const RAILS: usize = 2;

const SHORTEST_PROOF: Duration = Duration::from_secs(3);

/// The prefixes that a variable of UCX's reliable connections may have. The more specific one wins.
const UCX_RC: &[&str] = &["UCX_RC_MLX5_", "UCX_RC_VERBS_", "UCX_DC_MLX5_", "UCX_RC_"];
const UCX_IB: &[&str] = &["UCX_RC_MLX5_", "UCX_RC_VERBS_", "UCX_DC_MLX5_", "UCX_RC_", "UCX_IB_"];
const UCX: &[&str] = &["UCX_"];
const OPENIB: &[&str] = &["OMPI_MCA_btl_openib_"];

/// A value, and the variable that set it.
#[derive(Clone, Debug, PartialEq)]
pub struct Chosen<T> {
    pub value: T,
    pub variable: String,
}

impl<T> Chosen<T> {
    /// Another library's variable may be meant for other nodes, or for another kind of port.
    pub fn is_ours(&self) -> bool {
        self.variable.starts_with("FERRULE_")
    }
}

/// `None` leaves the choice to the port.
#[derive(Debug)]
pub struct Site {
    pub devices: Option<Chosen<Devices>>,
    pub gid_index: Option<Chosen<u8>>,
    pub subnets: Option<Chosen<Subnets>>,
    /// InfiniBand packets carry GIDs.
    pub is_global: bool,
    pub partition: Option<Chosen<u16>>,
    pub service_level: u8,
    pub traffic_class: Option<u8>,
    pub hop_limit: u8,
    pub mtu: Option<u16>,
    /// The exponent of two. Zero means never.
    pub ack_timeout: u8,
    pub retries: u8,
    pub rails: usize,
    pub queue_pairs: Option<u8>,
    pub relaxed_ordering: bool,
    /// Each variable that counts, as `NAME=value`.
    pub sources: Vec<String>,
    /// One for each variable that could not be read.
    pub warnings: Vec<String>,
}

/// The prefixes of a variable, the rest of its name, and its syntax.
type Spelling<T> = (&'static [&'static str], &'static str, fn(&str) -> Parsed<T>);

#[derive(Default)]
struct Reader {
    variables: HashMap<String, String>,
    sources: Vec<String>,
    warnings: Vec<String>,
}

impl Reader {
    /// Takes the first variable that is set and can be read. One that says `auto` gives `None`.
    fn foreign<T>(&mut self, spellings: &[Spelling<T>]) -> Option<Chosen<T>> {
        for (prefixes, name, parse) in spellings {
            for variable in prefixes.iter().map(|prefix| [prefix, *name].concat()) {
                let Some(text) = self.variables.get(&variable) else { continue };
                match parse(text) {
                    Ok(value) => {
                        self.sources.push(format!("{variable}={text}"));
                        return value.map(|value| Chosen { value, variable });
                    }
                    Err(expected) => self.ignore(&variable, format_args!("expected {expected}")),
                }
            }
        }
        None
    }

    /// Our own setting wins.
    fn choose<S: Value + Copy, T>(
        &mut self,
        setting: &Setting<Option<S>>,
        convert: fn(S) -> T,
        spellings: &[Spelling<T>],
    ) -> Option<Chosen<T>> {
        match *setting.get() {
            Some(value) => Some(self.ours(setting, convert(value))),
            None => self.foreign(spellings),
        }
    }

    fn ours<T>(&mut self, setting: &dyn Described, value: T) -> Chosen<T> {
        self.sources.push(format!("{}={}", setting.name(), setting.text()));
        Chosen { value, variable: setting.name().to_owned() }
    }

    fn ignore(&mut self, variable: &str, why: impl Display) {
        let text = self.variables[variable].escape_debug();
        self.warnings.push(format!("{variable}={text} is ignored: {why}"));
    }
}

fn value<T>(chosen: Option<Chosen<T>>) -> Option<T> {
    chosen.map(|it| it.value)
}

/// More rails or queue pairs than a link can have mean as many as it can.
fn count(text: &str) -> Parsed<u8> {
    match text {
        "-1" => Ok(None),
        _ if text.eq_ignore_ascii_case("inf") => Ok(Some(MAX_RAILS as u8)),
        _ => Ok(number(text, 1..=u32::MAX)?.map(|count| count.min(MAX_RAILS as u32) as u8)),
    }
}

fn at_most<const MAX: u8>(text: &str) -> Parsed<u8> {
    number(text, 0..=MAX)
}

impl Site {
    pub fn get() -> &'static Self {
        static SITE: LazyLock<Site> = LazyLock::new(|| {
            let text = |bytes: std::ffi::OsString| bytes.to_string_lossy().into_owned();
            let variables = std::env::vars_os()
                .filter(|(name, _)| matches!(name.as_encoded_bytes(), [b'U' | b'O', ..]));
            Site::read(variables.map(|(name, value)| (text(name), text(value))))
        });
        &SITE
    }

    /// `variables` are the other libraries'.
    pub fn read(variables: impl Iterator<Item = (String, String)>) -> Self {
        let trimmed = variables.map(|(name, text)| (name, text.trim().to_owned()));
        let variables = trimmed.filter(|(_, text)| !text.is_empty()).collect();
        let mut it = Reader { variables, ..Reader::default() };

        let devices = match &VERBS_DEVICES.get()[..] {
            [] => it.foreign(&[
                (UCX, "NET_DEVICES", Devices::parse),
                (OPENIB, "if_include", Devices::parse),
                (OPENIB, "if_exclude", |text| Devices::parse(&format!("^{text}"))),
            ]),
            names => Some(it.ours(&VERBS_DEVICES, Devices::only(names))),
        };
        let gid_index = it.choose(
            &VERBS_GID_INDEX,
            |index| index,
            &[(&["UCX_IB_"], "GID_INDEX", at_most::<255>), (OPENIB, "gid_index", at_most::<255>)],
        );
        let subnets = gid_index.is_none().then(|| {
            it.foreign(&[
                (UCX_IB, "ROCE_SUBNETS", Subnets::parse),
                (OPENIB, "ipaddr_include", Subnets::parse),
                (OPENIB, "ipaddr_exclude", |text| Subnets::parse(&format!("^{text}"))),
            ])
        });
        // Without a global header, a packet would not show which GID was chosen.
        let is_global = value(it.foreign(&[(UCX_IB, "IS_GLOBAL", ucx_switch)])) == Some(true)
            || gid_index.as_ref().is_some_and(|index| index.is_ours() || index.value != 0);

        let mca_partition = |text: &str| Ok(number(text, 0..=u16::MAX)?.filter(|&key| key != 0));
        let partition = it.choose(
            &VERBS_PKEY,
            |key| key,
            &[
                (UCX_IB, "PKEY", ucx_partition),
                (OPENIB, "pkey", mca_partition),
                (OPENIB, "ib_pkey_val", mca_partition),
            ],
        );
        let service_level = it.choose(
            &VERBS_SERVICE_LEVEL,
            |level| level.0,
            &[(UCX_IB, "SL", at_most::<15>), (OPENIB, "ib_service_level", at_most::<15>)],
        );
        let traffic_class = it.choose(
            &VERBS_TRAFFIC_CLASS,
            |class| class,
            &[(UCX_IB, "TRAFFIC_CLASS", at_most::<255>)],
        );
        let hop_limit =
            it.choose(&VERBS_HOP_LIMIT, |hops| hops, &[(UCX_IB, "HOP_LIMIT", at_most::<255>)]);
        let mtu = it.choose(
            &VERBS_MTU,
            |mtu| mtu.0,
            &[(UCX_IB, "PATH_MTU", ucx_mtu), (OPENIB, "mtu", mca_mtu), (OPENIB, "ib_mtu", mca_mtu)],
        );
        let ack_timeout = it.choose(
            &VERBS_ACK_TIMEOUT,
            |exponent| exponent.0,
            &[(UCX_RC, "TIMEOUT", ucx_timeout), (OPENIB, "ib_timeout", at_most::<31>)],
        );
        // UCX takes more retries than the field holds as the most.
        let ucx_retries = |text: &str| Ok(number(text, 0..=u32::MAX)?.map(|it| it.min(7) as u8));
        let retries = it.choose(
            &VERBS_RETRY_COUNT,
            |count| count.0,
            &[(UCX_RC, "RETRY_COUNT", ucx_retries), (OPENIB, "ib_retry_count", at_most::<7>)],
        );
        let rails = it.choose(
            &VERBS_RAILS,
            |rails| rails.0,
            &[
                (UCX, "MAX_RNDV_RAILS", count),
                (UCX, "MAX_RNDV_LANES", count),
                (OPENIB, "max_btls", count),
            ],
        );
        let queue_pairs =
            it.choose(&VERBS_QUEUE_PAIRS, |count| count.0, &[(UCX_IB, "NUM_PATHS", count)]);
        let relaxed_ordering = it.choose(
            &VERBS_RELAXED_ORDERING,
            |on| on,
            &[(&["UCX_IB_"], "PCI_RELAXED_ORDERING", ucx_switch)],
        );

        Self {
            devices,
            gid_index,
            subnets: subnets.flatten(),
            is_global,
            partition,
            service_level: value(service_level).unwrap_or(0),
            traffic_class: value(traffic_class),
            hop_limit: value(hop_limit).unwrap_or(u8::MAX),
            mtu: value(mtu),
            ack_timeout: value(ack_timeout).unwrap_or(ACK_TIMEOUT),
            retries: value(retries).unwrap_or(RETRIES),
            rails: value(rails).map_or(RAILS, usize::from),
            queue_pairs: value(queue_pairs),
            relaxed_ordering: value(relaxed_ordering).unwrap_or(true),
            sources: it.sources,
            warnings: it.warnings,
        }
    }

    /// `None` for never.
    fn time_to_resend(&self) -> Option<Duration> {
        (self.ack_timeout != 0).then(|| Duration::from_nanos(4096 << self.ack_timeout))
    }

    /// By when a device must have given up on a packet, if it ever does.
    pub fn longest_retrying(&self) -> Option<Duration> {
        // InfiniBand lets a timer take up to four times as long as it is set for.
        Some(self.time_to_resend()? * 4 * (u32::from(self.retries) + 1))
    }

    /// A proof outlasts the loss of two packets.
    pub fn proof_time(&self) -> Duration {
        SHORTEST_PROOF.max(self.time_to_resend().unwrap_or_default() * 5 / 2)
    }
}
