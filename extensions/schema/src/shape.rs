//! What a schema says of its values, in terms that all three languages share.

/// A field of a record or an object.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Field {
    /// Its name, as the schema spells it.
    pub name: String,
    /// What it holds.
    pub kind: Kind,
    /// Whether it may be absent or null.
    pub is_optional: bool,
}

/// The type of a [`Field`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Kind {
    /// True or false.
    Boolean,
    /// A whole number of 32 bits.
    Int,
    /// A whole number of 64 bits.
    Long,
    /// A binary fraction of 32 bits.
    Float,
    /// A binary fraction of 64 bits.
    Double,
    /// An exact number.
    Decimal {
        /// How many digits it may have, at most 38.
        precision: u8,
        /// How many of those follow the point.
        scale: u8,
    },
    /// Text, which includes the symbols of an enumeration.
    Text,
    /// Bytes.
    Bytes,
    /// A day.
    Date,
    /// An instant.
    Timestamp,
    /// Any number of one kind, each of which may be null.
    List(Box<Kind>),
    /// Values of one kind under names, each of which may be null.
    Map(Box<Kind>),
    /// Fields.
    Struct(Vec<Field>),
    /// What has no one type, such as a union or a type that contains itself. It comes as JSON text.
    Json,
}

/// A value of a [`Kind`].
#[derive(Clone, Debug, PartialEq)]
#[expect(missing_docs, reason = "each is named for its kind")]
pub enum Datum {
    Null,
    Boolean(bool),
    Int(i32),
    Long(i64),
    Float(f32),
    Double(f64),
    /// Its digits without the point, at the scale of its kind.
    Decimal(i128),
    /// Also for [`Kind::Json`].
    Text(String),
    Bytes(Vec<u8>),
    /// Days since 1970.
    Date(i32),
    /// Nanoseconds since 1970, in UTC.
    Timestamp(i128),
    List(Vec<Datum>),
    Map(Vec<(String, Datum)>),
    /// One for each field, in their order.
    Struct(Vec<Datum>),
    /// The JSON text of a value that the schema allows and its kind cannot hold exactly.
    Unfit(String),
}
