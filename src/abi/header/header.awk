# Turns the tables into declarations. Each table's head describes its notation.

/^#/ || NF == 0 { next }

function qualified(type) { return type ~ /^[A-Z]/ ? "MPI_" type : type }

FILENAME == "constants.txt" {
  first = 1
  if ($0 !~ /^ /) { type = $1; first = 2 }
  is_enum = type == "int" || type ~ /^enum:/
  list = ""
  for (at = first; at <= NF; at++) {
    split($at, constant, "=")
    if (is_enum) list = list (list ? ",\n" : "") "    MPI_" constant[1] " = " constant[2]
    else if (type == "macro") print "#define MPI_" constant[1] " " constant[2]
    else print "#define MPI_" constant[1] " ((" qualified(type) ")" constant[2] ")"
  }
  if (type ~ /^enum:/) { tagged[substr(type, 6)] = tagged[substr(type, 6)] (first == 1 ? ",\n" : "") list }
  else if (is_enum) print "enum {\n" list "\n};"
  next
}

!has_left_constants++ {
  for (tag in tagged) print "typedef enum MPI_" tag " {\n" tagged[tag] "\n} MPI_" tag ";"
}

function parameters(list, is_large,    count, each, at, text, prefix) {
  gsub(/COUNT/, is_large ? "Count" : "int", list)
  gsub(/PLACE/, is_large ? "Aint" : "int", list)
  gsub(/BYTES/, is_large ? "Count" : "Aint", list)
  count = split(list, each, ", ")
  for (at = 1; at <= count; at++) {
    prefix = sub(/^const /, "", each[at]) ? "const " : ""
    text = text (at > 1 ? ", " : "") prefix qualified(each[at])
  }
  return "(" text ")"
}

function declare(name, list,    is_large, rest) {
  for (is_large = 0; is_large <= ("_c" in form); is_large++) {
    rest = ("X" in form ? "MPIX_" : "MPI_") name (is_large ? "_c" : "") parameters(list, is_large) ";"
    print result " " rest "\n" result " P" rest
  }
}

{
  split($0, halves, ": ")
  count = split(halves[1], words, " ")
  name = words[1]; list = halves[2]; result = "int"; request = ", Request *request"
  split("", form)
  for (at = 2; at <= count; at++) {
    if (words[at] ~ /^=/) result = qualified(substr(words[at], 2))
    else form[words[at]] = 1
  }
  if (FILENAME == "callbacks.txt") { print "typedef " result " MPI_" name parameters(list, 0) ";"; next }
  declare(name, list)
  lowered = tolower(substr(name, 1, 1)) substr(name, 2)
  if ("I" in form) declare("I" lowered, list request)
  if ("R" in form) declare("R" lowered, list request)
  if ("_init" in form) declare(name "_init", list request)
  if ("_init+info" in form) declare(name "_init", list ", Info info" request)
}
