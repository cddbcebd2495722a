package provider

import (
	"context"
	"net/url"

	"github.com/hashicorp/terraform-plugin-framework/datasource"
	"github.com/hashicorp/terraform-plugin-framework/datasource/schema"

	"terraform-provider-fabricmgr/internal/api"
)

// source is what every data source has.
type source struct {
	name   string
	client *api.Client
}

func (s *source) Metadata(_ context.Context, req datasource.MetadataRequest, resp *datasource.MetadataResponse) {
	resp.TypeName = req.ProviderTypeName + "_" + s.name
}

func (s *source) Configure(_ context.Context, req datasource.ConfigureRequest, _ *datasource.ConfigureResponse) {
	s.client, _ = req.ProviderData.(*api.Client)
}

func given(values map[string]*string) url.Values {
	query := url.Values{}
	for name, value := range values {
		if value != nil {
			query.Set(name, *value)
		}
	}
	return query
}

type capacitySource struct{ source }

type capacityModel struct {
	At               *string `json:"-" tfsdk:"at"`
	Until            *string `json:"-" tfsdk:"until"`
	GpusFree         *int64  `json:"gpus_free" tfsdk:"gpus_free"`
	RacksFree        *int64  `json:"racks_free" tfsdk:"racks_free"`
	LargestInRacks   *int64  `json:"largest_in_racks" tfsdk:"largest_in_racks"`
	LargestInOneRack *int64  `json:"largest_in_one_rack" tfsdk:"largest_in_one_rack"`
	Segments         []struct {
		Segment int64 `json:"segment" tfsdk:"segment"`
		Largest int64 `json:"largest" tfsdk:"largest"`
	} `json:"segments" tfsdk:"segments"`
}

func (*capacitySource) Schema(_ context.Context, _ datasource.SchemaRequest, resp *datasource.SchemaResponse) {
	number := schema.Int64Attribute{Computed: true}
	resp.Schema = schema.Schema{
		Description: "What could be sold, from now and for ever unless at and until give a period.",
		Attributes: map[string]schema.Attribute{
			"at":                  schema.StringAttribute{Optional: true},
			"until":               schema.StringAttribute{Optional: true},
			"gpus_free":           number,
			"racks_free":          number,
			"largest_in_racks":    number,
			"largest_in_one_rack": number,
			"segments": schema.ListNestedAttribute{Computed: true, NestedObject: schema.NestedAttributeObject{
				Attributes: map[string]schema.Attribute{"segment": number, "largest": number},
			}},
		},
	}
}

func (s *capacitySource) Read(ctx context.Context, req datasource.ReadRequest, resp *datasource.ReadResponse) {
	var model capacityModel
	if failed(&resp.Diagnostics, req.Config.Get(ctx, &model)) {
		return
	}
	query := given(map[string]*string{"at": model.At, "until": model.Until})
	if !refused(&resp.Diagnostics, "read the capacity", s.client.Get(ctx, "/capacity", query, &model)) {
		resp.Diagnostics.Append(resp.State.Set(ctx, model)...)
	}
}

type topologySource struct{ source }

type topologyModel struct {
	Tenant       *string `tfsdk:"tenant"`
	Format       *string `tfsdk:"format"`
	SlurmVersion *string `tfsdk:"slurm_version"`
	BlockSizes   *string `tfsdk:"block_sizes"`
	Namespace    *string `tfsdk:"namespace"`
	Node         *string `tfsdk:"node"`
	Content      *string `tfsdk:"content"`
}

func (*topologySource) Schema(_ context.Context, _ datasource.SchemaRequest, resp *datasource.SchemaResponse) {
	option := schema.StringAttribute{Optional: true}
	resp.Schema = schema.Schema{
		Description: "A tenant's topology, or the site's, as `fabricmgr topology` gives it. The default format is JSON.",
		Attributes: map[string]schema.Attribute{
			"tenant": option, "format": option, "slurm_version": option, "block_sizes": option, "namespace": option, "node": option,
			"content": schema.StringAttribute{Computed: true},
		},
	}
}

func (s *topologySource) Read(ctx context.Context, req datasource.ReadRequest, resp *datasource.ReadResponse) {
	var model topologyModel
	if failed(&resp.Diagnostics, req.Config.Get(ctx, &model)) {
		return
	}
	route := "/topology"
	if model.Tenant != nil {
		route = api.Path("tenants", *model.Tenant, "topology")
	}
	query := given(map[string]*string{
		"format": model.Format, "slurm_version": model.SlurmVersion, "block_sizes": model.BlockSizes,
		"namespace": model.Namespace, "node": model.Node,
	})
	model.Content = new(string)
	if !refused(&resp.Diagnostics, "read the topology", s.client.Get(ctx, route, query, model.Content)) {
		resp.Diagnostics.Append(resp.State.Set(ctx, model)...)
	}
}
