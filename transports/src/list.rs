//! The list of transports, and the static dispatch over it.

use std::str::FromStr;
use std::{fmt, io};

use ferrule_base::settings::{self, Value};
use serde::{Deserialize, Serialize};

use crate::Options;
use crate::transport::{Connect, Properties, Transport};

macro_rules! transports {
    ($($(#[$only:meta])? $name:ident: $type:ty,)*) => {
        #[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
        #[allow(non_camel_case_types)]
        pub(crate) enum Kind {
            $($(#[$only])? $name,)*
        }

        impl TransportId {
            /// In order of preference.
            pub const ALL: &[Self] = &[$($(#[$only])? Self(Kind::$name),)*];

            /// As `FERRULE_TRANSPORTS` spells it.
            pub fn name(self) -> &'static str {
                match self.0 {
                    $($(#[$only])? Kind::$name => stringify!($name),)*
                }
            }

            #[inline(always)]
            pub(crate) fn properties(self) -> Properties {
                match self.0 {
                    $($(#[$only])? Kind::$name => <$type>::PROPERTIES,)*
                }
            }
        }

        /// Each transport's connector.
        pub(crate) struct Connectors {
            $($(#[$only])? pub $name: <$type as Transport>::Connector,)*
        }

        impl Connectors {
            pub fn new() -> io::Result<Self> {
                Ok(Self { $($(#[$only])? $name: Connect::new()?,)* })
            }
        }

        /// Each transport's state.
        pub(crate) struct All {
            $($(#[$only])? pub $name: $type,)*
        }

        impl All {
            pub fn new(connectors: &Connectors, options: &Options) -> io::Result<Self> {
                Ok(Self { $($(#[$only])? $name: Transport::new(&connectors.$name, options)?,)* })
            }
        }

        /// Runs the body with one transport's field of [`All`] or [`Connectors`].
        macro_rules! dispatch {
            (&mut $all:expr, $id:expr, |$it:ident| $body:expr) => {
                match $id.0 {
                    $($(#[$only])? crate::list::Kind::$name => {
                        let $it = &mut $all.$name;
                        $body
                    })*
                }
            };
            (&$all:expr, $id:expr, |$it:ident| $body:expr) => {
                match $id.0 {
                    $($(#[$only])? crate::list::Kind::$name => {
                        let $it = &$all.$name;
                        $body
                    })*
                }
            };
        }

        /// Runs the body with each transport and its properties, which are constants there.
        macro_rules! for_each {
            (&mut $all:expr, |$it:ident, $properties:pat_param| $body:expr) => {
                $($(#[$only])? {
                    let ($it, $properties) = (&mut $all.$name, <$type>::PROPERTIES);
                    $body;
                })*
            };
        }

        pub(crate) use {dispatch, for_each};
    };
}

/// As [`dispatch`], for short messages: the preferred transport costs one comparison.
macro_rules! dispatch_short {
    (&mut $all:expr, $id:expr, |$it:ident| $body:expr) => {
        if $id == TransportId::ALL[0] {
            dispatch!(&mut $all, TransportId::ALL[0], |$it| $body)
        } else {
            std::hint::cold_path();
            dispatch!(&mut $all, $id, |$it| $body)
        }
    };
}

pub(crate) use dispatch_short;

// In order of preference.
transports! {
    shm: crate::shm::Shm,
    verbs: crate::verbs::Verbs,
    #[cfg(any(test, feature = "simulation"))]
    simulated: crate::verbs::Verbs<crate::verbs::simulation::Simulated>,
    tcp: crate::tcp::Tcp,
    stress: crate::stress::Stress,
}

/// Tells one transport from another.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TransportId(pub(crate) Kind);

impl TransportId {
    /// It works wherever a handshake does.
    pub(crate) const FALLBACK: Self = Self(Kind::tcp);
}

impl fmt::Display for TransportId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl fmt::Debug for TransportId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for TransportId {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        // The error lists the choices, and leaves out those that are only for tests.
        let is_for_tests = |id: &Self| id.properties().is_for_tests || id.name() == "simulated";
        let listed = Self::ALL.iter().filter(|id| !is_for_tests(id) || id.name() == name);
        settings::choose(name, &Vec::from_iter(listed.map(|&id| (id.name(), id))))
    }
}

impl Value for TransportId {
    fn parse(name: &str) -> Result<Self, String> {
        name.parse()
    }
}
