use super::*;
use crate::perfdata::jvm::{ClassField, Collector, Objects, Target, ValueType};

const CODE: u64 = 0x7000;
const OBJECT: u64 = 0x10_0000;

fn at(address: u64, time: u64) -> Location {
    Location { process: Tasks::default().process(1, 0).0, address, time }
}

fn facts(timed: impl IntoIterator<Item = (u64, JvmFact)>) -> Vec<JvmRecord> {
    timed.into_iter().map(|(time, fact)| JvmRecord { pid: 1, time, fact }).collect()
}

fn blob(id: BlobId, method: &str) -> JvmFact {
    let frame = JavaFrame { class: "app.Main".into(), method: method.into(), ..JavaFrame::default() };
    JvmFact::Blob(Blob { id, addresses: CODE..CODE + 0x2000, kind: BlobKind::Compiled, frame })
}

fn long() -> ValueType {
    ValueType { name: "long".into(), bytes: 8, is_reference: false }
}

fn class(id: ClassId, name: &str) -> Class {
    let fields = vec![ClassField { name: "count".into(), offset: 16, kind: long(), inherited: 0 }];
    Class {
        id,
        name: name.into(),
        header_bytes: 12,
        shape: Shape::Instance { bytes: 24, ancestors: Vec::new(), fields },
    }
}

#[test]
fn reused_code_is_named_by_its_time() {
    let facts = facts([(10, blob(0, "first")), (20, blob(1, "second"))]);
    let jvms = read(&facts, &Tasks::default());
    let method = |time| &jvms[&at(0, 0).process].blob(at(CODE + 0x1800, time)).unwrap().frame.method;
    assert_eq!([0, 10, 19, 20].map(method), ["first", "first", "first", "second"]);
}

#[test]
fn near_a_collection_an_address_is_named_only_if_the_instruction_agrees() {
    let runtime =
        Runtime { collector: Collector::G1, heap: 0..u64::MAX, card_table: 0..0, marks_cards_conditionally: false };
    let epoch = |collections, first, last, class| {
        let objects = vec![HeapObject { start: OBJECT, bytes: 24, class }];
        JvmFact::Objects(Objects { collections, first, last, objects })
    };
    let site = Site { blob: 0, address: CODE, frames: Vec::new(), target: Some(Target { class: 2, offset: 16 }) };
    let classes = [class(1, "Old"), class(2, "New")].map(JvmFact::Class);
    let others =
        [JvmFact::Runtime(runtime), blob(0, "run"), JvmFact::Site(site), epoch(0, 10, 20, 1), epoch(1, 30, 40, 2)];
    let facts = facts(classes.into_iter().chain(others).map(|fact| (0, fact)));
    let jvms = read(&facts, &Tasks::default());
    let class = |code, time| Some(jvms[&at(0, 0).process].accessed(at(code, time), at(OBJECT + 16, time))?.class);
    assert_eq!([15, 25, 35, 45].map(|time| class(CODE + 8, time)), [Some(1), None, Some(2), None]);
    assert_eq!([5, 25, 45].map(|time| class(CODE, time)), [None, Some(2), Some(2)]);
}

#[test]
fn fields_headers_and_elements_are_spelt_as_in_java() {
    let array = Class { shape: Shape::Array { first_element: 16, element: long() }, ..class(0, "long[]") };
    let path = |class: &Class, offset| {
        let object = HeapObject { start: OBJECT, bytes: 800, class: 0 };
        let variable = ClassLayouts::new(class).variable(&object, OBJECT + offset);
        variable.field(OBJECT + offset, Some(4)).map(|field| field.path.to_string())
    };
    let tally = class(0, "app.Main$Tally");
    assert_eq!(
        [0, 12, 16].map(|offset| path(&tally, offset).unwrap_or_default()),
        ["Main$Tally.(header)", "", "Main$Tally.count"]
    );
    assert_eq!([12, 16 + 8 * 33].map(|offset| path(&array, offset).unwrap()), ["long[].length", "long[33]"]);
    assert_eq!(ClassLayouts::new(&array).object(16).field(0, Some(8)).unwrap().path.to_string(), "long[]");
    assert_eq!(layouts::card(OBJECT).field(OBJECT, Some(1)).unwrap().path.to_string(), "(card table)");
}
