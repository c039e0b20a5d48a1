//! Walks the stack of a thread of another process, which stands still meanwhile.
//!
//! It follows the tables that C++ exceptions use, which stripping keeps. They are read from the
//! process's memory, so a file that has been replaced, or whose server is down, does no harm.

use std::collections::HashMap;
use std::fs::File;
use std::io;

use addr2line::gimli::{
    self, BaseAddresses, CfaRule, EhFrame, EhFrameHdr, EvaluationResult, NativeEndian,
    RegisterRule, UnwindContext, UnwindExpression, UnwindSection, UnwindTableRow, Value,
};
use elf::abi::{PT_GNU_EH_FRAME, PT_LOAD};

use crate::maps::Maps;
use crate::memory::Memory;
use crate::registers::{ADDRESS_BITS, FRAME_POINTER, LINK, Registers, STACK_POINTER};
use crate::symbols::Site;

/// A stack of the usual 8 MiB has room for no more.
const MOST_FRAMES: usize = 1 << 19;

pub struct Unwinder {
    pub maps: Maps,
    memory: Memory,
    /// By the address of their first byte.
    objects: HashMap<u64, Option<Object>>,
    /// By the address of an instruction. A recursion meets the same few again and again.
    rules: HashMap<u64, Option<Rules>>,
}

/// A loaded program or library.
struct Object {
    /// What the loader has added to the file's addresses.
    bias: u64,
    bases: BaseAddresses,
    eh_frame_hdr: Vec<u8>,
    eh_frame: Vec<u8>,
}

/// How to get the caller's registers from those at one instruction.
struct Rules {
    object: u64,
    row: UnwindTableRow<usize>,
    return_address: gimli::Register,
    encoding: gimli::Encoding,
    /// The caller made no call, but was interrupted.
    is_signal_frame: bool,
}

impl Unwinder {
    /// The files are the process's `mem` and `maps` in `/proc`.
    pub fn new(memory: File, maps: File) -> io::Result<Self> {
        let (objects, rules) = Default::default();
        Ok(Self { maps: Maps::read(maps)?, memory: Memory::new(memory), objects, rules })
    }

    /// An address within the present instruction of each frame, innermost first.
    pub fn walk(&mut self, mut registers: Registers) -> Vec<u64> {
        let (mut addresses, mut was_interrupted) = (Vec::new(), true);
        while addresses.len() < MOST_FRAMES {
            // A call may be the last instruction of its function.
            let address = registers.pc - u64::from(!was_interrupted);
            addresses.push(address);
            let Some((caller, is_signal_frame)) = self.step(address, &registers) else { break };
            let [inner, outer] = [registers, caller].map(|it| it.general[STACK_POINTER]);
            let has_advanced = outer > inner || (was_interrupted && outer == inner);
            if !(is_signal_frame || has_advanced && self.is_code(caller.pc)) {
                break;
            }
            (registers, was_interrupted) = (caller, is_signal_frame);
        }
        addresses
    }

    pub fn site(&mut self, address: u64) -> Site {
        let bias = self.object(address).map(|(_, object)| object.bias);
        match bias.zip(self.maps.find(address)) {
            Some((bias, it)) => Site { file: it.path.clone(), address: address.wrapping_sub(bias) },
            None => Site { file: Default::default(), address },
        }
    }

    fn is_code(&self, address: u64) -> bool {
        address > 0 && self.maps.find(address).is_some_and(|it| it.is_code)
    }

    fn step(&mut self, address: u64, registers: &Registers) -> Option<(Registers, bool)> {
        if !self.is_code(address) {
            return Some((self.undo_call(*registers)?, false));
        }
        if !self.rules.contains_key(&address) {
            let rules = self.object(address).and_then(|(start, it)| it.rules(start, address));
            self.rules.insert(address, rules);
        }
        let Some(rules) = &self.rules[&address] else {
            return Some((self.follow_frame_pointer(*registers)?, false));
        };
        let eh_frame = &self.objects[&rules.object].as_ref()?.eh_frame;
        Some((rules.apply(registers, eh_frame, &mut self.memory)?, rules.is_signal_frame))
    }

    /// For a call through a pointer that leads to no code.
    fn undo_call(&mut self, mut registers: Registers) -> Option<Registers> {
        if let Some(link) = LINK {
            registers.pc = registers.general[link];
        } else {
            registers.pc = self.memory.word(registers.general[STACK_POINTER])?;
            registers.general[STACK_POINTER] += 8;
        }
        Some(registers)
    }

    /// For code without tables, such as a JIT compiler's.
    fn follow_frame_pointer(&mut self, mut registers: Registers) -> Option<Registers> {
        let frame = registers.general[FRAME_POINTER];
        registers.general[FRAME_POINTER] = self.memory.word(frame)?;
        registers.pc = self.memory.word(frame + 8)? & ADDRESS_BITS;
        registers.general[STACK_POINTER] = frame + 16;
        Some(registers)
    }

    fn object(&mut self, address: u64) -> Option<(u64, &Object)> {
        let start = self.maps.start_of_file(address)?.addresses.start;
        let object = self.objects.entry(start).or_insert_with(|| Object::read(&self.memory, start));
        Some((start, object.as_ref()?))
    }
}

impl Object {
    fn read(memory: &Memory, start: u64) -> Option<Self> {
        let headers = memory.bytes(start, 4096)?;
        let segments = program_headers(&headers)?;
        let loaded = || segments.iter().filter(|it| it.p_type == PT_LOAD);
        let first = loaded().next()?;
        let bias = start.wrapping_sub(first.p_vaddr.wrapping_sub(first.p_offset));
        let tables = || {
            let index = segments.iter().find(|it| it.p_type == PT_GNU_EH_FRAME)?;
            let index_address = bias.wrapping_add(index.p_vaddr);
            let eh_frame_hdr = memory.bytes(index_address, index.p_memsz)?;
            let bases = BaseAddresses::default().set_eh_frame_hdr(index_address);
            let parsed = EhFrameHdr::new(&eh_frame_hdr, NativeEndian).parse(&bases, 8).ok()?;
            let address = parsed.eh_frame_ptr().direct().ok()?;
            // Nothing in memory gives its length, so we take the rest of its segment.
            let len = loaded().find_map(|it| {
                it.p_filesz.checked_sub(address.wrapping_sub(bias).checked_sub(it.p_vaddr)?)
            })?;
            Some((bases.set_eh_frame(address), eh_frame_hdr, memory.bytes(address, len)?))
        };
        let (bases, eh_frame_hdr, eh_frame) = tables().unwrap_or_default();
        Some(Self { bias, bases, eh_frame_hdr, eh_frame })
    }

    fn rules(&self, object: u64, address: u64) -> Option<Rules> {
        let (bases, eh_frame) = (&self.bases, EhFrame::new(&self.eh_frame, NativeEndian));
        let index = EhFrameHdr::new(&self.eh_frame_hdr, NativeEndian).parse(bases, 8).ok()?;
        let entry =
            index.table()?.fde_for_address(&eh_frame, bases, address, EhFrame::cie_from_offset);
        let (entry, mut context) = (entry.ok()?, UnwindContext::new());
        let row = entry.unwind_info_for_address(&eh_frame, bases, &mut context, address).ok()?;
        Some(Rules {
            object,
            row: row.clone(),
            return_address: entry.cie().return_address_register(),
            encoding: entry.cie().encoding(),
            is_signal_frame: entry.is_signal_trampoline(),
        })
    }
}

fn program_headers(first_page: &[u8]) -> Option<Vec<elf::segment::ProgramHeader>> {
    use elf::endian::NativeEndian;
    let (ident, rest) = first_page.split_at(elf::abi::EI_NIDENT);
    let ident = elf::file::parse_ident::<NativeEndian>(ident).ok()?;
    let header = elf::file::FileHeader::parse_tail(ident, rest).ok()?;
    let table = first_page.get(header.e_phoff as usize..)?;
    let table = elf::segment::SegmentTable::new(NativeEndian, header.class, table);
    Some(table.iter().take(header.e_phnum.into()).collect())
}

impl Rules {
    /// `None` at the outermost frame, and where the stack cannot be read.
    fn apply(&self, inner: &Registers, eh_frame: &[u8], memory: &mut Memory) -> Option<Registers> {
        let get = |register: gimli::Register| inner.general.get(usize::from(register.0)).copied();
        let evaluate = |expression: &UnwindExpression<usize>, cfa, memory: &mut Memory| {
            let expression = expression.get(&EhFrame::new(eh_frame, NativeEndian)).ok()?;
            let mut evaluation = expression.evaluation(self.encoding);
            evaluation.set_max_iterations(1000);
            if let Some(cfa) = cfa {
                evaluation.set_initial_value(cfa);
            }
            let mut state = evaluation.evaluate();
            loop {
                state = match state.ok()? {
                    EvaluationResult::RequiresMemory { address, size: 8, .. } => {
                        evaluation.resume_with_memory(Value::Generic(memory.word(address)?))
                    }
                    EvaluationResult::RequiresRegister { register, .. } => {
                        // On x86-64 the return address's number also stands for the program counter.
                        let is_pc = LINK.is_none() && register == self.return_address;
                        let value = if is_pc { inner.pc } else { get(register)? };
                        evaluation.resume_with_register(Value::Generic(value))
                    }
                    EvaluationResult::Complete => {
                        return evaluation.value_result()?.to_u64(u64::MAX).ok();
                    }
                    _ => return None,
                };
            }
        };
        let cfa = match self.row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => {
                get(*register)?.wrapping_add_signed(*offset)
            }
            CfaRule::Expression(expression) => evaluate(expression, None, memory)?,
        };
        let mut outer = *inner;
        outer.general[STACK_POINTER] = cfa;
        for (register, rule) in self.row.registers() {
            let value = match rule {
                RegisterRule::SameValue => continue,
                RegisterRule::Offset(offset) => memory.word(cfa.wrapping_add_signed(*offset)),
                RegisterRule::ValOffset(offset) => Some(cfa.wrapping_add_signed(*offset)),
                RegisterRule::Register(other) => get(*other),
                RegisterRule::Expression(expression) => {
                    evaluate(expression, Some(cfa), memory).and_then(|place| memory.word(place))
                }
                RegisterRule::ValExpression(expression) => evaluate(expression, Some(cfa), memory),
                _ => None,
            };
            if let Some(place) = outer.general.get_mut(usize::from(register.0)) {
                *place = value.unwrap_or(0);
            }
        }
        outer.pc = outer.general.get(usize::from(self.return_address.0))? & ADDRESS_BITS;
        Some(outer)
    }
}
