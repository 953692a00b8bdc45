//! What a template reads and calls, found from its syntax tree without evaluating it.

use std::collections::{HashMap, HashSet};

use minijinja::machinery::ast::{BinOpKind, Call, CallArg, Expr, Macro, Stmt};

/// One step on the way into a value.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Segment {
    Key(String),
    /// A position, a key that is computed, or each turn of a loop.
    Element,
}

/// One place where a template reads a variable that it has not set itself.
#[derive(Debug, Default)]
pub struct Read {
    pub path: Vec<Segment>,
    /// How many segments are written as plain `a.b.c`.
    pub dotted: usize,
    pub is_called: bool,
    /// It is behind an `if`, an `and` or an `or`.
    pub is_conditional: bool,
    /// The texts that it is compared with for equality.
    pub compared_with: Vec<String>,
}

impl Read {
    /// The path as far as it is made of names.
    pub fn keys(&self) -> Vec<&str> {
        self.path
            .iter()
            .map_while(|segment| if let Segment::Key(key) = segment { Some(&**key) } else { None })
            .collect()
    }
}

/// All that one template or expression uses.
#[derive(Debug, Default)]
pub struct Usage {
    pub reads: Vec<Read>,
    /// The paths whose absence it allows for, by `default`, `is defined` or `in`.
    pub optional: Vec<Vec<Segment>>,
    pub filters: Vec<String>,
    pub tests: Vec<String>,
    /// Each method, and whether it is called on something that the template has made, which may hold a macro.
    pub methods: Vec<(String, bool)>,
    /// The regular expressions that are written out.
    pub patterns: Vec<String>,
    /// The path, if the expression is nothing but one.
    pub whole: Option<Vec<Segment>>,
}

impl Usage {
    pub(super) fn of_expression(expression: &Expr<'_>) -> Self {
        let mut walker = Walker::default();
        walker.expression(expression);
        Self { whole: walker.path_of(expression).map(|read| read.path), ..walker.usage }
    }

    /// The reads as dotted names, each as far as its keys are plain words. MiniJinja's own list lacks what is sliced.
    pub(super) fn names(&self) -> HashSet<String> {
        let is_plain = |key: &&str| !key.contains(['.', '/', '~']);
        self.reads.iter().map(|read| Vec::from_iter(read.keys().into_iter().take_while(is_plain)).join(".")).collect()
    }

    pub(super) fn of_template(template: &Stmt<'_>) -> Self {
        let mut walker = Walker::default();
        walker.statement(template);
        walker.usage
    }
}

#[derive(Default)]
struct Walker<'a> {
    usage: Usage,
    /// The template's own variables. That of a loop has the path that it stands for.
    locals: HashMap<&'a str, Option<Vec<Segment>>>,
    is_conditional: bool,
    /// A mistake in what is sliced is for `validate` to report, and refuses no run.
    is_sliced: bool,
}

fn text_of(expression: &Expr<'_>) -> Option<String> {
    if let Expr::Const(constant) = expression { constant.value.as_str().map(str::to_owned) } else { None }
}

fn positional(arguments: &[CallArg<'_>], place: usize) -> Option<String> {
    if let CallArg::Pos(argument) = arguments.get(place)? { text_of(argument) } else { None }
}

impl<'a> Walker<'a> {
    fn path_of(&self, expression: &Expr<'a>) -> Option<Read> {
        let (mut segments, mut dotted, mut inner) = (Vec::new(), 1, expression);
        let name = loop {
            match inner {
                Expr::Var(variable) => break variable.id,
                Expr::GetAttr(get) => {
                    segments.push(Segment::Key(get.name.to_owned()));
                    (inner, dotted) = (&get.expr, dotted + 1);
                }
                Expr::GetItem(get) => {
                    segments.push(text_of(&get.subscript_expr).map_or(Segment::Element, Segment::Key));
                    (inner, dotted) = (&get.expr, 1);
                }
                _ => return None,
            }
        };
        let (mut path, dotted) = match self.locals.get(name) {
            Some(stands_for) => (stands_for.clone()?, 0),
            None => (vec![Segment::Key(name.to_owned())], if self.is_sliced { 0 } else { dotted }),
        };
        path.extend(segments.into_iter().rev());
        Some(Read { path, dotted, is_conditional: self.is_conditional, ..Read::default() })
    }

    fn conditionally(&mut self, walk: impl FnOnce(&mut Self)) {
        let before = std::mem::replace(&mut self.is_conditional, true);
        walk(self);
        self.is_conditional = before;
    }

    fn allow_absence(&mut self, expression: &Expr<'a>, below: impl IntoIterator<Item = Segment>) {
        if let Some(read) = self.path_of(expression) {
            self.usage.optional.push(read.path.into_iter().chain(below).collect());
        }
    }

    fn expression(&mut self, expression: &Expr<'a>) {
        match expression {
            Expr::Var(_) | Expr::GetAttr(_) | Expr::GetItem(_) => self.lookup(expression, |_| {}),
            Expr::Const(_) => {}
            Expr::Slice(slice) => {
                let before = std::mem::replace(&mut self.is_sliced, true);
                self.expression(&slice.expr);
                self.is_sliced = before;
                [&slice.start, &slice.stop, &slice.step].into_iter().flatten().for_each(|bound| self.expression(bound));
            }
            Expr::UnaryOp(operation) => self.expression(&operation.expr),
            Expr::BinOp(operation) => self.binary(operation.op, &operation.left, &operation.right),
            Expr::Compare(chain) => {
                self.expression(&chain.expr);
                chain.ops.iter().for_each(|link| self.expression(&link.expr));
            }
            Expr::IfExpr(choice) => {
                self.expression(&choice.test_expr);
                let branches = std::iter::once(&choice.true_expr).chain(&choice.false_expr);
                self.conditionally(|walker| branches.for_each(|branch| walker.expression(branch)));
            }
            Expr::Filter(filter) => self.filter(filter.name, filter.expr.as_ref(), &filter.args),
            Expr::Test(test) => {
                self.test(test.name.to_owned(), positional(&test.args, 0));
                if ["defined", "undefined"].contains(&test.name) {
                    self.allow_absence(&test.expr, []);
                }
                self.expression(&test.expr);
                self.arguments(&test.args);
            }
            Expr::Call(call) => self.call(call),
            Expr::List(list) => list.items.iter().for_each(|item| self.expression(item)),
            Expr::Tuple(tuple) => tuple.items.iter().for_each(|item| self.expression(item)),
            Expr::Map(map) => map.keys.iter().chain(&map.values).for_each(|part| self.expression(part)),
        }
    }

    /// Walks any expression. If it is a path, `describe` adds what is known from around it.
    fn lookup(&mut self, expression: &Expr<'a>, describe: impl FnOnce(&mut Read)) {
        if let Some(read) = self.path_of(expression) {
            describe(self.usage.reads.push_mut(read));
        }
        let mut inner = expression;
        loop {
            inner = match inner {
                Expr::Var(_) => return,
                Expr::GetAttr(get) => &get.expr,
                Expr::GetItem(get) => {
                    self.expression(&get.subscript_expr);
                    &get.expr
                }
                other => return self.expression(other),
            };
        }
    }

    fn binary(&mut self, operator: BinOpKind, left: &Expr<'a>, right: &Expr<'a>) {
        match operator {
            BinOpKind::ScAnd | BinOpKind::ScOr => {
                self.expression(left);
                self.conditionally(|walker| walker.expression(right));
            }
            BinOpKind::Eq | BinOpKind::Ne => {
                self.lookup(left, |read| read.compared_with.extend(text_of(right)));
                self.lookup(right, |read| read.compared_with.extend(text_of(left)));
            }
            BinOpKind::In => {
                let choices = if let Expr::List(list) = right { &list.items[..] } else { &[] };
                self.lookup(left, |read| read.compared_with.extend(choices.iter().filter_map(text_of)));
                self.allow_absence(right, text_of(left).map(Segment::Key));
                self.expression(right);
            }
            _ => [left, right].into_iter().for_each(|operand| self.expression(operand)),
        }
    }

    fn test(&mut self, name: String, first_argument: Option<String>) {
        self.usage.patterns.extend(first_argument.filter(|_| super::patterns::TESTS.contains(&&*name)));
        self.usage.tests.push(name);
    }

    fn filter(&mut self, name: &str, input: Option<&Expr<'a>>, arguments: &[CallArg<'a>]) {
        self.usage.filters.push(name.to_owned());
        let (first, mut attribute) = (positional(arguments, 0), None);
        match name {
            "default" | "d" => input.into_iter().for_each(|input| self.allow_absence(input, [])),
            "map" => {
                self.usage.filters.extend(first);
                if let [CallArg::Kwarg("attribute", written)] = arguments {
                    attribute = text_of(written);
                }
            }
            "select" | "reject" => first.into_iter().for_each(|test| self.test(test, positional(arguments, 1))),
            "selectattr" | "rejectattr" => {
                positional(arguments, 1).into_iter().for_each(|test| self.test(test, positional(arguments, 2)));
                attribute = first;
            }
            _ if super::patterns::FILTERS.contains(&name) => self.usage.patterns.extend(first),
            _ => {}
        }
        let segment = |part: &str| part.parse::<usize>().map_or(Segment::Key(part.to_owned()), |_| Segment::Element);
        let below: Vec<Segment> = attribute
            .iter()
            .flat_map(|dotted| [Segment::Element].into_iter().chain(dotted.split('.').map(segment)))
            .collect();
        if let Some(input) = input {
            // These pass over an item that lacks the attribute.
            if name != "map" && !below.is_empty() {
                self.allow_absence(input, below.clone());
            }
            self.lookup(input, |read| read.path.extend(below));
        }
        self.arguments(arguments);
    }

    fn call(&mut self, call: &Call<'a>) {
        match &call.expr {
            Expr::GetAttr(method) => {
                self.usage.methods.push((method.name.to_owned(), self.path_of(&method.expr).is_none()));
                self.expression(&method.expr);
            }
            function => self.lookup(function, |read| read.is_called = true),
        }
        self.arguments(&call.args);
    }

    fn arguments(&mut self, arguments: &[CallArg<'a>]) {
        for CallArg::Pos(value) | CallArg::Kwarg(_, value) | CallArg::PosSplat(value) | CallArg::KwargSplat(value) in
            arguments
        {
            self.expression(value);
        }
    }

    fn assign(&mut self, target: &Expr<'a>) {
        match target {
            Expr::Var(variable) => drop(self.locals.insert(variable.id, None)),
            Expr::List(list) => list.items.iter().for_each(|item| self.assign(item)),
            Expr::Tuple(tuple) => tuple.items.iter().for_each(|item| self.assign(item)),
            _ => {}
        }
    }

    /// Walks a block that has these variables, and forgets them afterwards.
    fn block(&mut self, names: &[&'a str], walk: impl FnOnce(&mut Self)) {
        let before: Vec<_> = names.iter().map(|&name| (name, self.locals.insert(name, None))).collect();
        walk(self);
        for (name, stood_for) in before {
            match stood_for {
                Some(path) => self.locals.insert(name, path),
                None => self.locals.remove(name),
            };
        }
    }

    fn statements(&mut self, statements: &[Stmt<'a>]) {
        statements.iter().for_each(|statement| self.statement(statement));
    }

    fn declaration(&mut self, declared: &Macro<'a>) {
        let name_of = |argument: &Expr<'a>| if let Expr::Var(variable) = argument { Some(variable.id) } else { None };
        let names: Vec<&str> = declared.args.iter().filter_map(name_of).chain(["caller"]).collect();
        self.block(&names, |walker| {
            declared.defaults.iter().for_each(|default| walker.expression(default));
            walker.conditionally(|walker| walker.statements(&declared.body));
        });
    }

    /// What is `set` counts as set from there on, since only evaluating could tell whether its branch is taken.
    fn statement(&mut self, statement: &Stmt<'a>) {
        match statement {
            Stmt::Template(template) => self.block(&["self"], |walker| walker.statements(&template.children)),
            Stmt::EmitExpr(emit) => self.expression(&emit.expr),
            Stmt::ForLoop(each) => {
                self.expression(&each.iter);
                let element = self.path_of(&each.iter).map(|read| [read.path, vec![Segment::Element]].concat());
                let variable = if let Expr::Var(variable) = &each.target { Some(variable.id) } else { None };
                self.block(&[&["loop"], variable.as_slice()].concat(), |walker| {
                    walker.assign(&each.target);
                    walker.locals.extend(variable.map(|name| (name, element.filter(|_| !each.recursive))));
                    each.filter_expr.iter().for_each(|condition| walker.expression(condition));
                    walker.conditionally(|walker| walker.statements(&each.body));
                });
                self.conditionally(|walker| walker.statements(&each.else_body));
            }
            Stmt::IfCond(choice) => {
                self.expression(&choice.expr);
                self.conditionally(|walker| {
                    walker.statements(&choice.true_body);
                    walker.statements(&choice.false_body);
                });
            }
            Stmt::WithBlock(with) => {
                for (target, value) in &with.assignments {
                    self.assign(target);
                    self.expression(value);
                }
                self.statements(&with.body);
            }
            // The target comes first, for `set x = x | default(1)`.
            Stmt::Set(set) => {
                self.assign(&set.target);
                self.expression(&set.expr);
            }
            Stmt::SetBlock(set) => {
                self.assign(&set.target);
                set.filter.iter().for_each(|filter| self.expression(filter));
                self.statements(&set.body);
            }
            Stmt::FilterBlock(filtered) => {
                self.expression(&filtered.filter);
                self.statements(&filtered.body);
            }
            Stmt::AutoEscape(escaped) => self.statements(&escaped.body),
            Stmt::Block(block) => self.block(&["super"], |walker| walker.statements(&block.body)),
            Stmt::Macro(declared) => {
                self.locals.insert(declared.name, None);
                self.declaration(declared);
            }
            Stmt::CallBlock(block) => {
                self.call(&block.call);
                self.declaration(&block.macro_decl);
            }
            Stmt::Do(action) => self.call(&action.call),
            _ => {}
        }
    }
}
