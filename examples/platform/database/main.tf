variable "tenant" {
  type = string
}

variable "gigabytes" {
  type = number
}

# Put your provider's database here. This resource only keeps its input, and has a random id.
resource "terraform_data" "database" {
  input = {
    address   = "${var.tenant}.databases.example:5432"
    gigabytes = var.gigabytes
  }
}

output "address" {
  value = terraform_data.database.output.address
}

output "password" {
  value     = sha256(terraform_data.database.id)
  sensitive = true
}
