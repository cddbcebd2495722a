// Command terraform-provider-fabricmgr manages fabricmgr's tenants from Terraform and OpenTofu.
package main

import (
	"context"
	"log"

	"github.com/hashicorp/terraform-plugin-framework/providerserver"

	"terraform-provider-fabricmgr/internal/provider"
)

// The build sets this.
var version = "dev"

func main() {
	options := providerserver.ServeOpts{Address: "fabricmgr.local/fabricmgr/fabricmgr"}
	if err := providerserver.Serve(context.Background(), provider.New(version), options); err != nil {
		log.Fatal(err)
	}
}
