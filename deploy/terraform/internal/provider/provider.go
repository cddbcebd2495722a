// Package provider holds the resources and data sources.
package provider

import (
	"cmp"
	"context"
	"os"
	"time"

	"github.com/hashicorp/terraform-plugin-framework/datasource"
	"github.com/hashicorp/terraform-plugin-framework/provider"
	"github.com/hashicorp/terraform-plugin-framework/provider/schema"
	"github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-framework/types"

	"terraform-provider-fabricmgr/internal/api"
)

const defaultRetrySeconds = 120

type fabricmgr struct{ version string }

// New returns what the plugin server needs to make the provider.
func New(version string) func() provider.Provider {
	return func() provider.Provider { return fabricmgr{version} }
}

func (p fabricmgr) Metadata(_ context.Context, _ provider.MetadataRequest, resp *provider.MetadataResponse) {
	resp.TypeName, resp.Version = "fabricmgr", p.version
}

func (fabricmgr) Schema(_ context.Context, _ provider.SchemaRequest, resp *provider.SchemaResponse) {
	resp.Schema = schema.Schema{Attributes: map[string]schema.Attribute{
		"url":     schema.StringAttribute{Optional: true, Description: "The server, or FABRICMGR_URL."},
		"token":   schema.StringAttribute{Optional: true, Sensitive: true, Description: "A token, or FABRICMGR_TOKEN."},
		"ca_file": schema.StringAttribute{Optional: true, Description: "The server's CA, or FABRICMGR_CA_FILE."},
		"retry_s": schema.Int64Attribute{Optional: true, Description: "How long to repeat a call that may yet work: 120."},
	}}
}

func (fabricmgr) Configure(ctx context.Context, req provider.ConfigureRequest, resp *provider.ConfigureResponse) {
	var config struct {
		URL    *string     `tfsdk:"url"`
		Token  *string     `tfsdk:"token"`
		CaFile *string     `tfsdk:"ca_file"`
		RetryS types.Int64 `tfsdk:"retry_s"`
	}
	if failed(&resp.Diagnostics, req.Config.Get(ctx, &config)) {
		return
	}
	setting := func(value *string, variable string) string {
		return cmp.Or(types.StringPointerValue(value).ValueString(), os.Getenv(variable))
	}
	address, token := setting(config.URL, "FABRICMGR_URL"), setting(config.Token, "FABRICMGR_TOKEN")
	if address == "" || token == "" {
		resp.Diagnostics.AddError("No server or token", "Set url and token, or FABRICMGR_URL and FABRICMGR_TOKEN.")
		return
	}
	patience := defaultRetrySeconds * time.Second
	if !config.RetryS.IsNull() {
		patience = time.Duration(config.RetryS.ValueInt64()) * time.Second
	}
	client, err := api.New(address, token, setting(config.CaFile, "FABRICMGR_CA_FILE"), patience)
	if !refused(&resp.Diagnostics, "configure fabricmgr", err) {
		resp.ResourceData, resp.DataSourceData = client, client
	}
}

func (fabricmgr) Resources(context.Context) []func() resource.Resource {
	return []func() resource.Resource{
		func() resource.Resource { return &tenantResource{managed{name: "tenant", importBy: "name"}} },
		func() resource.Resource { return &allocationResource{managed{name: "allocation"}} },
		func() resource.Resource { return &reservationResource{managed{name: "reservation", importBy: "id"}} },
		func() resource.Resource { return &tokenResource{managed{name: "token", importBy: "id"}} },
	}
}

func (fabricmgr) DataSources(context.Context) []func() datasource.DataSource {
	return []func() datasource.DataSource{
		func() datasource.DataSource { return &capacitySource{source{name: "capacity"}} },
		func() datasource.DataSource { return &topologySource{source{name: "topology"}} },
	}
}
