//! What only a Rust program can do to a file. MPI starts once in a process, so there is one test.

use ferrule::datatype::Predefined;
use ferrule::error::Class;
use ferrule::file::{Access, Conversion, Data, Direction, Mode, Position, Representation, View};
use ferrule::runtime::{self, ThreadLevel};
use ferrule::{Equivalent, File, Info, Result};

/// Keeps bytes as they are, but panics at this one.
struct PanicsAt(u8);

impl Conversion for PanicsAt {
    fn size(&self, _: Predefined) -> Result<usize> {
        Ok(1)
    }

    fn encode(&self, data: &Data, _: usize, bytes: &mut [u8]) -> Result<()> {
        data.pack(0, bytes);
        assert!(!bytes.contains(&self.0));
        Ok(())
    }

    fn decode(&self, bytes: &[u8], data: &mut Data, _: usize) -> Result<()> {
        assert!(!bytes.contains(&self.0));
        data.unpack(0, bytes);
        Ok(())
    }
}

fn a_panic_in_a_conversion_fails_the_access() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("data");
    let file = File::open(runtime::world(), path, Mode::READ_WRITE, &Info::new())?;
    file.write(Position::At(0), &[1u8, 13])?;
    Representation::register("touchy", PanicsAt(13))?;
    let view = View { representation: Representation::named("touchy")?, ..View::default() };
    file.set_view(view, &Info::new())?;

    let mut back = [0u8; 2];
    assert_eq!(file.write_all(Position::At(0), &[13u8]).unwrap_err().class(), Class::Conversion);
    assert_eq!(file.read_all(Position::At(0), &mut back).unwrap_err().class(), Class::Conversion);
    file.write_all(Position::At(1), &[2u8])?;
    file.read_all(Position::At(0), &mut back)?;
    assert_eq!(back, [1, 2]);

    let clone = file.clone();
    file.close()?;
    assert_eq!(clone.read(Position::At(0), &mut back).unwrap_err().class(), Class::File);
    Ok(())
}

fn drop_a_file_whose_write_has_failed() -> Result<()> {
    static BYTE: u8 = 1;
    let file = File::open(runtime::world(), "/dev/full", Mode::WRITE, &Info::new())?;
    // SAFETY: the byte is static, and is only read.
    let data = unsafe { Data::new((&raw const BYTE).cast_mut(), 1, &u8::datatype()) }?;
    let access = Access { direction: Direction::Write, position: Position::At(0), data };
    drop(file.start_access(access)?);
    Ok(())
}

#[test]
fn neither_a_panic_nor_a_drop_loses_a_failure() -> Result<()> {
    // SAFETY: this level asks nothing of the program.
    unsafe { runtime::init(ThreadLevel::Multiple) }?;
    a_panic_in_a_conversion_fails_the_access()?;
    drop_a_file_whose_write_has_failed()?;
    assert_eq!(runtime::finalize().unwrap_err().class(), Class::NoSpace);
    Ok(())
}
