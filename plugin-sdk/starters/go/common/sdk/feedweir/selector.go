package feedweir

// A SelectingFilter says which events it may keep. feedweir does not call Evaluate for the others.
type SelectingFilter interface {
	Filter
	// Select is called after Configure. With nil, the filter has no selector.
	Select() Selector
}

// A Selector selects an event that meets every condition of at least one of its lists.
type Selector [][]Condition

// A Condition is met if a field of the event matches one of the patterns.
type Condition struct {
	field     Field
	attribute string
	anyOf     []string
	orAbsent  bool
}

// A Field is a part of an event.
type Field uint32

// FieldTag is any one of the event's tags.
const (
	FieldSource Field = iota
	FieldKind
	FieldAction
	FieldUUID
	FieldSubject
	FieldTag
	fieldAttribute
)

// AttributeIs makes a condition on an attribute. In a pattern, * is any text and case does not count.
func AttributeIs(name string, anyOf ...string) Condition {
	return Condition{field: fieldAttribute, attribute: name, anyOf: anyOf}
}

// FieldIs is as AttributeIs, for another part of the event.
func FieldIs(field Field, anyOf ...string) Condition { return Condition{field: field, anyOf: anyOf} }

// OrAbsent gives a condition that is also met if the event lacks the field.
func (c Condition) OrAbsent() Condition {
	c.orAbsent = true
	return c
}
