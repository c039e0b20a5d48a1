//! Our constants, prototypes and exports, against the vendors' own headers and libraries.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use ferrule_generator::constant::Value;
use ferrule_generator::{Abi, Api, fortran, header};
use ferrule_tests::*;

use super::{flags, library};

/// The MPI that defines an ABI, or implements the standard's.
struct Vendor {
    abi: Abi,
    prefix: PathBuf,
}

impl Vendor {
    fn of(abi: Abi) -> Self {
        let name = if abi == Abi::OpenMpi { "openmpi" } else { "mpich" };
        let peer = Job::new(root().join("tests/labs/peer")).args([name, "printenv", "MPI_PREFIX"]);
        Self { abi, prefix: peer.timeout(600).succeeds().stdout.trim().into() }
    }

    fn header_flags(&self) -> [String; 2] {
        let choice = match self.abi {
            Abi::Mpich => "-DMPICH_SKIP_MPICXX",
            Abi::Standard => "-DMPI_ABI",
            Abi::OpenMpi => "-DOMPI_OMIT_MPI1_COMPAT_DECLS=0",
        };
        [format!("-I{}/include", self.prefix.display()), choice.to_owned()]
    }

    fn library(&self) -> PathBuf {
        self.prefix.join("lib").join(self.abi.sonames()[0])
    }

    fn fortran_exports(&self) -> BTreeSet<String> {
        let libraries =
            fortran::sonames(self.abi).iter().map(|it| self.prefix.join("lib").join(it));
        libraries.filter(|it| it.exists()).flat_map(|it| exports(&it).into_keys()).collect()
    }

    fn preprocessed_header(&self) -> String {
        let job = Job::new("cc").args(["-E", "-dD", "-P", "x.c"]).file("x.c", "#include <mpi.h>");
        job.args(self.header_flags()).succeeds().stdout
    }
}

fn api() -> Api {
    Api::load(&root().join("ffi")).unwrap()
}

fn words(text: &str) -> BTreeSet<&str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '_').collect()
}

/// The lines of `probed.h`.
fn probes(abi: Abi) -> String {
    let mut lines = String::new();
    let is_probed = |name: &str| name.starts_with("MPI_") || name.starts_with("MPIX_ERR_");
    for constant in api().constants.iter().filter(|constant| is_probed(&constant.name)) {
        let name = &constant.name;
        lines += &match constant.cell(abi).filter(|cell| !cell.is_ours).map(|cell| &cell.value) {
            Some(Value::Number(_)) => format!("NUMBER({name})\n"),
            Some(Value::Function(_)) => format!("ADDRESS({name})\n"),
            Some(Value::Object { .. }) => {
                let kind = constant.c_type["MPI_".len()..].replace("Datatype", "Type");
                format!("ADDRESS({name}) FORTRAN({name}, {kind})\n")
            }
            Some(Value::Variable(_)) | None => continue,
        };
    }
    lines
}

fn probe(abi: Abi, flags: impl IntoIterator<Item = String>) -> String {
    let job = Job::shell(r#"cc -w -I. "$@" -ldl -o probe && env -u LD_LIBRARY_PATH ./probe"#);
    let job = job.arg(root().join("tests/programs/abi/probe.c")).args(flags);
    job.file("probed.h", probes(abi)).succeeds().stdout
}

#[test]
fn constants_and_layouts_are_the_vendors() {
    for vendor in Abi::ALL.map(Vendor::of) {
        let run_path = format!("-Wl,-rpath,{}/lib", vendor.prefix.display());
        let link = [vendor.library().display().to_string(), run_path];
        let theirs = probe(vendor.abi, vendor.header_flags().into_iter().chain(link));
        let ours = probe(vendor.abi, flags(vendor.abi));
        let differences: Vec<_> =
            theirs.lines().zip(ours.lines()).filter(|(a, b)| a != b).collect();
        assert!(differences.is_empty(), "{:?}: {differences:?}", vendor.abi);
        assert!(ours.lines().count() > 300 && ours.len() == theirs.len());
    }
}

#[test]
fn every_error_class_of_a_vendor_is_known() {
    let is_class = |name: &&str| {
        ["MPI_ERR_", "MPIX_ERR_", "MPI_T_ERR_"].iter().any(|start| name.starts_with(start))
    };
    for vendor in Abi::ALL.map(Vendor::of) {
        let theirs = vendor.preprocessed_header();
        let names = words(&theirs).into_iter().filter(is_class).map(|name| format!("{name},\n"));
        let job = Job::shell(r#"cc -I. "$@" -o classes && ./classes"#);
        let job = job.arg(root().join("tests/programs/abi/classes.c")).args(flags(vendor.abi));
        job.file("classes.h", names.collect::<String>()).succeeds().prints("ok");
    }
}

#[test]
fn every_name_in_the_standard_header_is_in_ours() {
    let theirs = Vendor::of(Abi::Standard).preprocessed_header();
    let ours = header::header(&api(), Abi::Standard).unwrap();
    let is_private = |name: &str| name.contains("_ABI") || name.ends_with("_t");
    let lacking = &words(&theirs) - &words(&ours);
    let lacking: Vec<_> =
        lacking.iter().filter(|n| n.starts_with("MPI_") && !is_private(n)).collect();
    assert!(lacking.is_empty(), "{lacking:?}");
}

/// C refuses a second declaration of a function unless it has the same type.
#[test]
fn prototypes_are_the_vendors() {
    const LACK_CONST: [&str; 4] =
        ["MPI_Address", "MPI_Type_hindexed", "MPI_Type_struct", "MPI_Pready_list"];
    for vendor in Abi::ALL.map(Vendor::of) {
        let theirs = vendor.preprocessed_header();
        let (api, declared) = (api(), words(&theirs));
        let mut source = "#include <mpi.h>\n".to_owned();
        for function in api.functions(vendor.abi).filter(|function| function.body.is_some()) {
            if declared.contains(&*function.name) && !LACK_CONST.contains(&&*function.name) {
                source +=
                    &format!("#undef {}\n{};\n", function.name, header::prototype(function, ""));
            }
        }
        let job = Job::new("cc").args(["-w", "-fsyntax-only", "x.c"]).file("x.c", source);
        job.args(vendor.header_flags()).succeeds();
    }
}

/// Each exported name, with its size if it is data.
fn exports(library: &Path) -> BTreeMap<String, Option<u64>> {
    let listing =
        Job::new("nm").args(["-D", "--defined-only", "-P", "-td"]).arg(library).succeeds();
    let parse = |line: &str| {
        let fields: Vec<_> = line.split_whitespace().collect();
        let is_data = !["T", "W", "A"].contains(&fields[1]);
        (fields[0].to_owned(), is_data.then(|| fields[3].parse().unwrap()))
    };
    listing.stdout.lines().map(parse).collect()
}

/// MPICH's experimental QMPI is left out.
#[test]
fn exports_are_the_vendors_public_symbols_and_no_others() {
    let api = api();
    for vendor in Abi::ALL.map(Vendor::of) {
        let (abi, header) = (vendor.abi, vendor.preprocessed_header());
        let (theirs, ours) = (exports(&vendor.library()), exports(&library(abi)));
        let declared = words(&header);
        let is_public = |name: &str| match name {
            _ if name.starts_with("QMPI") => false,
            _ if name.starts_with("MPIX_") && abi == Abi::Standard => false,
            // In C these are macros. The symbols are Fortran's.
            _ if name.starts_with("MPI_") && name.contains("_FN") => false,
            _ if name.starts_with("mpi_fortran_") => name.ends_with('_') && !name.ends_with("__"),
            _ => name.starts_with("MPIX_") || declared.contains(name),
        };
        let public = theirs.iter().filter(|(name, _)| is_public(name));
        let lacking: Vec<_> = public.filter(|&(name, size)| ours.get(name) != Some(size)).collect();
        assert!(lacking.is_empty(), "{abi:?} lacks, or has in another size: {lacking:?}");

        let in_table: BTreeSet<_> = api.functions(abi).map(|function| &*function.name).collect();
        let in_fortran = vendor.fortran_exports();
        let is_fortran = |name: &str| {
            let prefixes = ["mpi_", "mpir", "mpix_", "pmpi_", "pmpir_", "pmpix"];
            let is_procedure =
                prefixes.iter().any(|it| name.starts_with(it)) && name.ends_with('_');
            in_fortran.contains(name) || name.starts_with("__mpi_") || is_procedure
        };
        let is_known = |name: &str| {
            let plain = name.trim_start_matches('P');
            let is_early = abi == Abi::OpenMpi && in_table.contains(&*plain.replace("MPIX", "MPI"));
            let is_ours = in_table.contains(plain)
                || plain.ends_with("_IGNORE")
                || name.starts_with("ferrule_cxx_");
            theirs.contains_key(name) || is_ours || is_early || is_fortran(name)
        };
        let strays: Vec<_> = ours.keys().filter(|name| !is_known(name)).collect();
        assert!(strays.is_empty(), "{abi:?} exports {strays:?}");
    }
}

/// Debian's packages are unpacked, not installed. The programs are linked with the vendors' libraries.
#[test]
fn cxx_programs_of_both_vendors_run_and_find_every_symbol_in_its_size() {
    need(&["g++"]);
    let script = r#"programs=$1 ours=$2
        apt-get download -qq libopenmpi-dev libopenmpi3 libmpich-dev libmpich12
        for package in *.deb; do dpkg-deb -x "$package" .; done
        lib=$(dirname usr/lib/*/libmpich.so.12)
        symbols() {
            nm -DS --defined-only "$1" | awk '$4 ~ /^_Z/ && $3 != "W" { print $4, $3 == "T" ? "" : $2 }' |
                grep -v version_string | sort
        }
        check() {
            comm -23 <(symbols "$lib/$2") <(symbols "$ours/$2") | c++filt | sed 's/^/lacks /'
            for program in "plain -O0" "bindings -O0" "bindings -O2"; do
                g++ -w -I"$1" -I"$1/openmpi" "$programs/${program% *}.cpp" "${program#* }" \
                    "$lib/$2" "$lib/$3" -Wl,--allow-shlib-undefined -o program 2>link || cat link
                mpiexec -n 2 ./program
            done
            ferrule-info ./program
        }
        check "$lib/openmpi/include" libmpi_cxx.so.40 libmpi.so.40
        check usr/include/*/mpich libmpichcxx.so.12 libmpich.so.12"#;
    let prefix = prefix_with_all_abis();
    let job = Job::shell(script).args([root().join("tests/programs/abi"), prefix.join("lib")]);
    let outcome = job.using(prefix).timeout(300).succeeds();
    assert!(!outcome.stdout.contains("lacks"), "{outcome}");
    assert_eq!(outcome.stdout.matches("bindings work").count(), 4, "{outcome}");
}
