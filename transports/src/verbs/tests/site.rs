//! The variables of UCX and Open MPI. The RDMA lab shows that they reach the wire, and that ours win.

use std::time::Duration;

use crate::verbs::site::Site;

/// `variables` are between semicolons. `MCA_` stands for the prefix of Open MPI's.
fn site(variables: &str) -> Site {
    let variables = variables.split(';').filter_map(|it| it.split_once('='));
    let name = |name: &str| name.replace("MCA_", "OMPI_MCA_btl_openib_");
    Site::read(variables.map(|(short, text)| (name(short), text.to_owned())))
}

#[track_caller]
fn reads<T: PartialEq + std::fmt::Debug>(field: fn(Site) -> T, cases: &[(&str, T)]) {
    for (variables, expected) in cases {
        assert_eq!(site(variables).warnings, [""; 0], "{variables}");
        assert_eq!(&field(site(variables)), expected, "{variables}");
    }
}

#[test]
fn by_default_a_cut_is_noticed_in_seconds() {
    let site = site("");
    assert_eq!((site.ack_timeout, site.retries, site.hop_limit, site.rails), (18, 6, 255, 2));
    assert_eq!(site.proof_time(), Duration::from_secs(3));
    assert!(site.relaxed_ordering && !site.is_global && site.sources.is_empty());
}

#[test]
fn each_variable_is_read_in_its_own_syntax() {
    reads(
        |it| it.partition.map(|key| key.value),
        &[
            ("UCX_IB_PKEY=0x7FFF", Some(0x7fff)),
            ("UCX_IB_PKEY=AUTO", None),
            ("MCA_pkey=10", Some(10)),
            ("MCA_ib_pkey_val=0x8003", Some(0x8003)),
            ("MCA_pkey=0", None),
        ],
    );
    reads(
        |it| it.mtu,
        &[
            ("UCX_IB_PATH_MTU=2048", Some(2048)),
            ("UCX_IB_PATH_MTU=default", None),
            ("MCA_mtu=3", Some(1024)),
            ("MCA_ib_mtu=4k", Some(4096)),
        ],
    );
    reads(
        |it| it.ack_timeout,
        &[
            ("UCX_RC_TIMEOUT=1000000.00us", 18),
            ("UCX_RC_VERBS_TIMEOUT=4", 20),
            ("UCX_RC_MLX5_TIMEOUT=70ms", 14),
            ("UCX_RC_TIMEOUT=1m", 24),
            ("UCX_RC_TIMEOUT=1ns", 1),
            ("UCX_RC_TIMEOUT=inf", 0),
            ("MCA_ib_timeout=22", 22),
        ],
    );
    reads(|it| it.retries, &[("UCX_RC_RETRY_COUNT=100", 7), ("MCA_ib_retry_count=3", 3)]);
    reads(
        |it| it.traffic_class,
        &[("UCX_IB_TRAFFIC_CLASS= 0x60\r", Some(96)), ("UCX_IB_TRAFFIC_CLASS=", None)],
    );
    reads(|it| it.hop_limit, &[("UCX_IB_HOP_LIMIT=64", 64)]);
    reads(
        |it| it.rails,
        &[("UCX_MAX_RNDV_RAILS=1", 1), ("UCX_MAX_RNDV_LANES=16", 8), ("MCA_max_btls=-1", 2)],
    );
    reads(|it| it.queue_pairs, &[("UCX_IB_NUM_PATHS=4", Some(4)), ("UCX_IB_NUM_PATHS=auto", None)]);
    reads(
        |it| it.relaxed_ordering,
        &[("UCX_IB_PCI_RELAXED_ORDERING=no", false), ("UCX_IB_PCI_RELAXED_ORDERING=try", true)],
    );
    reads(
        |it| (it.gid_index.map(|index| index.value), it.is_global),
        &[
            ("UCX_IB_GID_INDEX=3", (Some(3), true)),
            ("MCA_gid_index=0", (Some(0), false)),
            ("UCX_IB_GID_INDEX=auto;UCX_IB_IS_GLOBAL=y", (None, true)),
        ],
    );
    reads(
        |it| it.devices.map(|devices| devices.value.allows(|name| name.matches("mlx5_1:1"))),
        &[
            ("UCX_NET_DEVICES=all", None),
            ("MCA_if_include=mlx5_1:1", Some(true)),
            ("MCA_if_exclude=mlx5_1:1", Some(false)),
        ],
    );
    reads(
        |it| it.subnets.map(|subnets| subnets.value.contain("::ffff:10.1.2.3".parse().unwrap())),
        &[
            ("UCX_IB_ROCE_SUBNETS=fd00::/8,10.1.0.0/16", Some(true)),
            ("UCX_IB_ROCE_SUBNETS=10.0.0.0/16", Some(false)),
            ("MCA_ipaddr_exclude=10.0.0.0/8", Some(false)),
        ],
    );
}

#[test]
fn the_more_specific_variable_wins() {
    reads(
        |it| it.hop_limit,
        &[
            ("UCX_IB_HOP_LIMIT=1;UCX_RC_HOP_LIMIT=2", 2),
            ("UCX_RC_HOP_LIMIT=2;UCX_RC_VERBS_HOP_LIMIT=3", 3),
            ("UCX_IB_HOP_LIMIT=1;UCX_RC_MLX5_HOP_LIMIT=auto", 255),
        ],
    );
    reads(|it| it.retries, &[("MCA_ib_retry_count=1;UCX_RC_RETRY_COUNT=2", 2)]);
}

#[test]
fn a_value_that_cannot_be_read_is_told_of() {
    for variable in [
        "UCX_IB_PKEY=8001",
        "UCX_IB_TRAFFIC_CLASS=256",
        "UCX_IB_GID_INDEX=three",
        "UCX_IB_PATH_MTU=9000",
        "UCX_RC_TIMEOUT=1h",
        "UCX_RC_TIMEOUT=-1s",
        "UCX_RC_TIMEOUT=nan",
        "UCX_MAX_RNDV_RAILS=0",
        "UCX_NET_DEVICES=mlx5_[0-",
        "UCX_IB_ROCE_SUBNETS=10.0.0.0/33",
    ] {
        let Site { warnings, sources, .. } = site(variable);
        assert!(sources.is_empty(), "{sources:?}");
        assert!(
            warnings[0].starts_with(&format!("{variable} is ignored: expected ")),
            "{warnings:?}"
        );
    }
    let site = site("UCX_RC_HOP_LIMIT=x;UCX_IB_HOP_LIMIT=9");
    assert_eq!((site.hop_limit, site.warnings.len()), (9, 1));
}

#[test]
fn a_proof_outlasts_two_time_outs() {
    assert!(site("UCX_RC_TIMEOUT=4s").proof_time() > Duration::from_millis(2 * 4295));
    assert_eq!(site("UCX_RC_TIMEOUT=inf").longest_retrying(), None);
}
