//! Holds a configuration file's text, and collects what is wrong with it.

use std::any::{Any, TypeId};
use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};
use std::fmt;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use indexmap::IndexSet;

use crate::model::limits::{CONFIG_FILE_BYTES, MIB};
use crate::model::text::printable;

/// More problems would only bury the first ones, and each costs a search for the nearest key.
const MOST_PROBLEMS: usize = 200;

/// A place is a file and a line. All places are equal, since moving a line changes no configuration.
#[derive(Clone, Default)]
pub(crate) struct Place {
    file: Arc<PathBuf>,
    pub(super) line: Option<usize>,
}

impl fmt::Debug for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Place")
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let line = self.line.map(|line| format!(":{line}")).unwrap_or_default();
        write!(f, "{}{line}", self.file.display())
    }
}

impl PartialEq for Place {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Place {
    pub fn of_file(file: &Path) -> Self {
        Self { file: file.to_owned().into(), line: None }
    }

    pub fn file(&self) -> &Path {
        &self.file
    }

    pub fn problem(&self, message: impl Into<String>) -> Problem {
        Problem { place: self.clone(), message: message.into() }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Problem {
    place: Place,
    pub message: String,
}

impl Problem {
    /// Says whether the same file may be valid in another process.
    pub fn is_of_environment(&self) -> bool {
        self.message.contains(super::values::READS_VARIABLE)
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&printable(&format!("{}: {}", self.place, self.message)))
    }
}

/// Problems are shown one to a line.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Problems(pub Vec<Problem>);

impl Problems {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn lines(&self) -> Vec<String> {
        self.0.iter().map(Problem::to_string).collect()
    }
}

impl fmt::Display for Problems {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.lines().join("\n"))
    }
}

impl std::error::Error for Problems {}

/// The file at each of these absolute paths is read as if it had this text, or were not there, to try a change before it is made.
pub(crate) type Drafts = HashMap<PathBuf, Option<String>>;

pub(crate) struct Document {
    file: Arc<PathBuf>,
    /// A file that could not be read has no text.
    text: Option<String>,
    line_starts: Vec<usize>,
    whole: Rc<Whole>,
}

/// A main file shares this with the files that its key `include` brings in.
#[derive(Default)]
pub(crate) struct Whole {
    main_file: Arc<PathBuf>,
    pub drafts: Rc<Drafts>,
    problems: RefCell<Vec<Problem>>,
    warnings: RefCell<Vec<Problem>>,
    /// A change to one of these other files, or folders, changes the configuration.
    inputs: RefCell<Vec<PathBuf>>,
    /// What the files that keys name were read as is kept here.
    contents: RefCell<HashMap<(PathBuf, TypeId), Box<dyn Any>>>,
    /// Readers or sinks name these routes, which the file does not define.
    pub undefined_routes: RefCell<BTreeSet<String>>,
    /// For each section, such as `routes`, this has the names of its tables.
    pub(super) names: RefCell<HashMap<String, IndexSet<String>>>,
}

impl std::ops::Deref for Document {
    type Target = Whole;

    fn deref(&self) -> &Whole {
        &self.whole
    }
}

impl Document {
    pub fn open(path: &Path) -> Rc<Self> {
        Self::open_with(path, Rc::default())
    }

    pub fn open_with(path: &Path, drafts: Rc<Drafts>) -> Rc<Self> {
        Self::read(path, Rc::new(Whole { main_file: path.to_owned().into(), drafts, ..Whole::default() }))
    }

    pub fn new(path: &Path, text: Option<String>) -> Rc<Self> {
        Self::of(path, text, Rc::new(Whole { main_file: path.to_owned().into(), ..Whole::default() }))
    }

    /// Opens another file of the same configuration.
    pub(super) fn open_part(&self, path: &Path) -> Rc<Self> {
        self.depends_on(path);
        Self::read(path, self.whole.clone())
    }

    fn read(path: &Path, whole: Rc<Whole>) -> Rc<Self> {
        let text = match std::path::absolute(path).ok().and_then(|path| whole.drafts.get(&path)) {
            Some(Some(text)) => clean_text(text),
            Some(None) => Err("would be deleted".into()),
            None => read_text(path),
        };
        let error = text.as_ref().err().cloned();
        let document = Self::of(path, text.ok(), whole);
        error.inspect(|error| document.add(Place::of_file(path).problem(error)));
        document
    }

    fn of(path: &Path, text: Option<String>, whole: Rc<Whole>) -> Rc<Self> {
        let breaks = text.iter().flat_map(|text| text.match_indices('\n').map(|(at, _)| at + 1));
        let line_starts = std::iter::once(0).chain(breaks).collect();
        Rc::new(Self { file: path.to_owned().into(), text, line_starts, whole })
    }

    pub(super) fn depends_on(&self, path: &Path) {
        self.inputs.borrow_mut().push(path.to_owned());
    }

    pub fn file(&self) -> &Path {
        &self.file
    }

    pub fn text(&self) -> Option<&str> {
        self.text.as_deref()
    }

    /// Makes a written path absolute. It is relative to the main file, so that lines can move between files.
    pub fn resolve(&self, path: impl AsRef<Path>) -> PathBuf {
        let joined = self.main_file.parent().unwrap_or(Path::new("")).join(path);
        std::path::absolute(&joined).unwrap_or(joined)
    }

    pub fn place(&self, offset: usize) -> Place {
        self.line(self.line_starts.partition_point(|start| *start <= offset))
    }

    pub fn line(&self, line: usize) -> Place {
        Place { file: self.file.clone(), line: Some(line) }
    }

    /// A table may be read several times, so a problem that is known already is not added again.
    pub fn add(&self, problem: Problem) {
        let is_same = |known: &Problem| {
            (&known.place.file, known.place.line) == (&problem.place.file, problem.place.line)
                && *known == problem
        };
        if !self.is_full() && !self.problems.borrow().iter().any(is_same) {
            self.problems.borrow_mut().push(problem);
        }
    }

    /// Notes something that is valid, but that an admin should mend.
    pub fn warn(&self, warning: Problem) {
        let mut warnings = self.warnings.borrow_mut();
        if warnings.len() < MOST_PROBLEMS && !warnings.contains(&warning) {
            warnings.push(warning);
        }
    }

    pub fn take_warnings(&self) -> Vec<Problem> {
        self.warnings.take()
    }

    pub fn is_full(&self) -> bool {
        self.problems.borrow().len() >= MOST_PROBLEMS
    }

    pub fn has_problems(&self) -> bool {
        !self.problems.borrow().is_empty()
    }

    /// Reads the file that a key of this one names, once however many keys do.
    pub(super) fn read_named<T: Clone + 'static>(
        key: &super::Node,
        read: fn(&Rc<Self>) -> T,
    ) -> Result<T, String> {
        let id = (key.document.resolve(key.string()?), TypeId::of::<T>());
        if let Some(known) =
            key.document.contents.borrow().get(&id).and_then(|known| known.downcast_ref::<T>())
        {
            return Ok(known.clone());
        }
        let document = Self::open_with(&id.0, key.document.drafts.clone());
        let content = read(&document);
        document.finish().0.0.into_iter().for_each(|problem| key.document.add(problem));
        key.document.depends_on(&id.0);
        key.document.contents.borrow_mut().insert(id, Box::new(content.clone()));
        Ok(content)
    }

    pub fn finish(&self) -> (Problems, Vec<PathBuf>) {
        let mut problems = self.problems.take();
        problems
            .sort_by_key(|Problem { place, .. }| (place.file != self.file, place.file.clone(), place.line));
        let mut files = self.inputs.take();
        files.push(self.file.to_path_buf());
        (Problems(problems), files)
    }
}

/// An error completes a sentence that starts with the file's name.
pub(crate) fn read_text(path: &Path) -> Result<String, String> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(CONFIG_FILE_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| format!("cannot be read: {error}"))?;
    if bytes.len() > CONFIG_FILE_BYTES {
        return Err(format!("is larger than the limit of {} MiB", CONFIG_FILE_BYTES / MIB));
    }
    clean_text(&String::from_utf8(bytes).map_err(|error| format!("must be saved as UTF-8: {error}"))?)
}

/// Leaves out what differs between editors.
pub(crate) fn clean_text(text: &str) -> Result<String, String> {
    match text.trim_start_matches('\u{feff}') {
        // An editor empties a file before it writes it; that must not remove every route.
        blank if blank.trim().is_empty() => Err("is empty".into()),
        text => Ok(text.replace("\r\n", "\n")),
    }
}
