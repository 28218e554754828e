//! From tokens to a tree, by precedence climbing.

use super::lexer::{Token, tokens};
use super::{Access, Call, Expr, Literal, MAX_DEPTH, MAX_LENGTH, Node, is_reserved, macros};
use crate::error::Flaw;

/// Binary operators, loosest first.
const LEVELS: [&[&str]; 5] =
    [&["||"], &["&&"], &["==", "!=", "<", "<=", ">", ">=", "in"], &["+", "-"], &["*", "/", "%"]];

type Parsed = Result<Node, Flaw>;

pub(crate) fn parse(source: &str) -> Parsed {
    if source.chars().nth(MAX_LENGTH).is_some() {
        return Err(Flaw::new(0, format!("an expression has at most {MAX_LENGTH} characters")));
    }
    let mut ahead = tokens(source)?;
    ahead.reverse();
    let mut parser = Parser { ahead, end: source.len(), depth: 0 };
    let root = parser.expression()?;
    if parser.ahead.is_empty() { Ok(root) } else { Err(parser.expected("an operator")) }
}

struct Parser<'s> {
    /// The next token is the last.
    ahead: Vec<(usize, Token<'s>)>,
    end: usize,
    depth: usize,
}

fn too_deep(at: usize) -> Flaw {
    Flaw::new(at, format!("an expression nests at most {MAX_DEPTH} deep"))
}

fn node(at: usize, expr: Expr) -> Parsed {
    Some(Node::new(at, expr)).filter(|node| node.height <= MAX_DEPTH).ok_or_else(|| too_deep(at))
}

fn call(at: usize, name: &str, method: bool, arguments: Vec<Node>) -> Parsed {
    node(at, macros::expand(Call { name: name.to_owned(), method, arguments, function: None }, at)?)
}

impl<'s> Parser<'s> {
    fn at(&self) -> usize {
        self.ahead.last().map_or(self.end, |(at, _)| *at)
    }

    fn peek(&self) -> &Token<'s> {
        self.ahead.last().map_or(&Token::End, |(_, token)| token)
    }

    fn eat(&mut self, symbol: &'static str) -> bool {
        self.ahead.pop_if(|(_, token)| *token == Token::Symbol(symbol)).is_some()
    }

    fn expect(&mut self, symbol: &'static str) -> Result<(), Flaw> {
        if self.eat(symbol) { Ok(()) } else { Err(self.expected(&format!("'{symbol}'"))) }
    }

    fn expected(&self, what: &str) -> Flaw {
        let found = match self.peek() {
            Token::Literal(_) | Token::Magnitude(_) => "a literal".to_owned(),
            Token::Word(text) | Token::Symbol(text) => format!("'{text}'"),
            Token::End => "the end".to_owned(),
        };
        Flaw::new(self.at(), format!("syntax error: expected {what}, found {found}"))
    }

    fn word(&mut self, what: &str) -> Result<&'s str, Flaw> {
        let &Token::Word(word) = self.peek() else { return Err(self.expected(what)) };
        self.ahead.pop();
        Ok(word)
    }

    fn access(&mut self) -> Access {
        if self.eat("?") { Access::Optional } else { Access::Plain }
    }

    fn expression(&mut self) -> Parsed {
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            return Err(too_deep(self.at()));
        }
        let mut parsed = self.binary(0)?;
        if self.peek() == &Token::Symbol("?") {
            parsed = self.conditional(parsed)?;
        }
        self.depth -= 1;
        Ok(parsed)
    }

    fn conditional(&mut self, condition: Node) -> Parsed {
        let at = self.at();
        self.expect("?")?;
        let then = self.binary(0)?;
        self.expect(":")?;
        node(at, Expr::Conditional([condition, then, self.expression()?].into()))
    }

    fn binary(&mut self, loosest: usize) -> Parsed {
        let mut left = self.unary()?;
        while let &Token::Symbol(operator) = self.peek()
            && let Some(level) = LEVELS.iter().position(|level| level.contains(&operator))
            && level >= loosest
        {
            left = self.operation(left, operator, level)?;
        }
        Ok(left)
    }

    fn operation(&mut self, left: Node, operator: &'static str, level: usize) -> Parsed {
        let (at, mut operands) = (self.at(), vec![left]);
        // A chain of `&&` or `||` is one node, so its length does not count as depth.
        let chains = matches!(operator, "&&" | "||");
        self.depth += 1;
        while (chains || operands.len() < 2) && self.eat(operator) {
            operands.push(self.binary(level + 1)?);
        }
        self.depth -= 1;
        if chains { node(at, Expr::Logic(operator == "||", operands)) } else { call(at, operator, false, operands) }
    }

    fn unary(&mut self) -> Parsed {
        let (at, mut odd) = (self.at(), false);
        let operator = if self.peek() == &Token::Symbol("!") { "!" } else { "-" };
        while !self.at_negative_number() && self.eat(operator) {
            odd = !odd;
        }
        let mut operand = self.primary()?;
        while matches!(self.peek(), Token::Symbol("." | "[")) {
            operand = self.suffix(operand)?;
        }
        if odd { call(at, operator, false, vec![operand]) } else { Ok(operand) }
    }

    fn at_negative_number(&self) -> bool {
        matches!(
            self.ahead.as_slice(),
            [.., (_, Token::Magnitude(_) | Token::Literal(Literal::Double(_))), (_, Token::Symbol("-"))]
        )
    }

    fn suffix(&mut self, operand: Node) -> Parsed {
        let (at, indexed) = (self.at(), self.peek() == &Token::Symbol("["));
        self.ahead.pop();
        let access = self.access();
        if indexed {
            let key = self.expression()?;
            self.expect("]")?;
            return node(at, Expr::Index([operand, key].into(), access));
        }
        let name = self.word("a field's name")?;
        if access == Access::Plain && self.eat("(") {
            return call(at, name, true, self.arguments(vec![operand])?);
        }
        node(at, Expr::Select(operand.into(), name.to_owned(), access))
    }

    fn arguments(&mut self, mut arguments: Vec<Node>) -> Result<Vec<Node>, Flaw> {
        let mut more = self.peek() != &Token::Symbol(")");
        while more {
            arguments.push(self.expression()?);
            more = self.eat(",");
        }
        self.expect(")").map(|()| arguments)
    }

    fn primary(&mut self) -> Parsed {
        if self.eat("(") {
            let inner = self.expression();
            return inner.and_then(|inner| self.expect(")").map(|()| inner));
        }
        match self.peek() {
            Token::Symbol("[") => self.list(),
            Token::Symbol("{") => self.map(),
            Token::Symbol(".") | Token::Word(_) => self.name(),
            _ => self.literal(),
        }
    }

    fn literal(&mut self) -> Parsed {
        let (at, negative) = (self.at(), self.at_negative_number() && self.eat("-"));
        let literal = match self.peek() {
            Token::Magnitude(digits) => {
                let value = if negative { 0_i64.checked_sub_unsigned(*digits) } else { i64::try_from(*digits).ok() };
                Literal::Int(value.ok_or_else(|| Flaw::new(at, "the number is out of range"))?)
            }
            Token::Literal(Literal::Double(value)) if negative => Literal::Double(-value),
            Token::Literal(literal) => literal.clone(),
            _ => return Err(self.expected("a value")),
        };
        self.ahead.pop();
        node(at, Expr::Literal(literal))
    }

    fn name(&mut self) -> Parsed {
        self.eat(".");
        let (at, name) = (self.at(), self.word("a name")?);
        if is_reserved(name) {
            return Err(Flaw::new(at, format!("'{name}' is a reserved word")));
        }
        if self.eat("(") {
            call(at, name, false, self.arguments(Vec::new())?)
        } else {
            node(at, Expr::Name(name.into()))
        }
    }

    /// What stands between an opening bracket and `close`. A comma may follow the last element.
    fn elements<T>(
        &mut self,
        close: &'static str,
        element: fn(&mut Self) -> Result<T, Flaw>,
    ) -> Result<Vec<(T, Access)>, Flaw> {
        self.ahead.pop();
        let (mut elements, mut more) = (Vec::new(), true);
        while more && self.peek() != &Token::Symbol(close) {
            let access = self.access();
            elements.push((element(self)?, access));
            more = self.eat(",");
        }
        self.expect(close).map(|()| elements)
    }

    fn list(&mut self) -> Parsed {
        node(self.at(), Expr::List(self.elements("]", Self::expression)?))
    }

    fn map(&mut self) -> Parsed {
        let entry = |parser: &mut Self| {
            let key = parser.expression()?;
            parser.expect(":")?;
            Ok([key, parser.expression()?])
        };
        node(self.at(), Expr::Map(self.elements("}", entry)?))
    }
}
